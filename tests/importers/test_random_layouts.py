"""Known runs, written in random layouts. JAXBENCH_CASES sets how many are tried."""

import collections
import json
import os
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbench as jb

CASES = int(os.environ.get("JAXBENCH_CASES", 40))
ARMS = ("old", "new")


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


class Layout:
    """Random runs, the ways in which they are written, and the right reading."""

    def __init__(self, rng):
        self.rng = rng
        self.seeds = rng.choice(900, rng.integers(4, 9), replace=False).tolist()
        self.tasks = pick(rng, [None], [None], [None], ["cola", "mnli", "rte"])
        self.rates = pick(rng, [None], [None], [None], [0.1, 0.01, 0.001])
        self.items = 0 if self.rates[0] else pick(rng, 0, 0, 0, 5, 12)
        self.steps = pick(rng, 1, 3, 6) if self.items or self.rates[0] else pick(rng, 1, 4, 9)
        self.in_folders = rng.random() < 0.6
        self.step = pick(rng, "step", "epoch", "global_step", "Iteration")
        self.item = pick(rng, "sample_id", "question", "doc_id")
        self.restarts, self.summaries = rng.random(2) < 0.3
        self.failed = pick(rng, None, None, None, "nan", "missing")
        self.scores = np.empty((2, len(self.tasks), len(self.seeds)))

    def rows(self, gap):
        """One run's rows, and its score."""
        rng, rows = self.rng, []
        for rate in self.rates:
            level = 1 + gap + 0.05 * rng.normal()
            for step in range(1, self.steps + 1):
                for item in range(self.items or 1):
                    loss, guide = (level + 1 / step + 0.05 * rng.normal(size=2)).round(6)
                    row = {self.step: 10 * step} if self.steps > 1 else {}
                    row |= {self.item: item} if self.items else {}
                    row |= {"lr": rate, "val_loss": guide} if rate else {}
                    rows.append(row | {"test_loss": loss})
        if self.rates[0]:
            return rows, min(rows, key=lambda row: row["val_loss"])["test_loss"]
        return rows, np.mean([row["test_loss"] for row in rows[-(self.items or 1) :]])

    def runs(self):
        """Each run's arm, task, seed and rows. One may have been restarted, and one have failed."""
        rng = self.rng
        odd, broken = (tuple(rng.integers(self.scores.shape)) for _ in range(2))
        for place in np.ndindex(self.scores.shape):
            rows, self.scores[place] = self.rows(-0.04 * place[0])
            if place == odd and self.restarts and self.steps > 1 and not self.rates[0]:
                aborted = [row | {"test_loss": 7 + rng.random()} for row in rows]
                further = [
                    row | {self.step: row[self.step] + 10} for row in aborted[-(self.items or 1) :]
                ]
                rows = pick(rng, aborted[: 2 * (self.items or 1)], aborted + further) + rows
            if place == broken and self.failed:
                self.scores[place] = np.nan
                start = 0 if self.rates[0] else len(rows) - (self.items or 1)
                ended = rows[:start] + [row | {"test_loss": np.nan} for row in rows[start:]]
                rows = [] if self.failed == "missing" and self.in_folders else ended
            yield ARMS[place[0]], self.tasks[place[1]], self.seeds[place[2]], rows

    def write_table(self, folder):
        rng, task = self.rng, pick(self.rng, "task", "dataset")
        frame = pd.DataFrame(
            {"method": arm, **({task: name} if name else {}), "seed": seed, **row}
            for arm, name, seed, rows in self.runs()
            for row in rows
        )
        if not self.restarts and rng.random() < 0.5:
            frame = frame.sample(frac=1, random_state=0)
        if self.summaries:
            means = frame.groupby("method", as_index=False).test_loss.mean()
            frame = pd.concat([frame, means.assign(seed=pick(rng, "mean", "Overall", "AVG"))])
        frame.to_csv(folder / "all.csv", index=False, na_rep=pick(rng, "nan", ""))
        return [folder / "all.csv"], {"baseline": "old", "idea": "new"}

    def write_folders(self, folder):
        rng, jobs = self.rng, iter(self.rng.permutation(500))
        home = pick(rng, "seed_{seed}", "{arm}-seed{seed}", "seed={seed}", "{job}", "version_{job}")
        suffix = pick(rng, ".csv", ".jsonl")
        extra = pick(rng, None, None, "checkpoints", "second log", "final score", "flat")
        for arm, task, seed, rows in self.runs():
            name = home.format(arm=arm, seed=seed, job=next(jobs))
            place = folder / arm / (f"task={task}" if task else "") / name
            place.mkdir(parents=True)
            if "seed" not in home:
                (place / "hparams.yaml").write_text(f"seed: {seed}\nwidth: 8\n")
            frame, logs = pd.DataFrame(rows), {}
            is_plain = len(rows) and self.steps > 1 and not (self.items or self.rates[0])
            if extra == "checkpoints" and is_plain:
                logs = {
                    place / f"checkpoint-{50 * k}" / "state": frame[:k]
                    for k in (len(rows) - 1, len(rows))
                }
            elif extra == "flat" and "seed" in home:
                place.rmdir()
                logs = {place: frame}
            else:
                logs = {place / "metrics": frame}
            if extra == "second log" and is_plain:
                logs[place / "brief"] = frame.round(4)
            if extra == "final score" and is_plain:
                logs[place / "results"] = frame[["test_loss"]][-1:]
            for path, own in logs.items():
                if self.summaries and is_plain and self.step in own:
                    own = pd.concat([own, pd.DataFrame([{self.step: "mean", "test_loss": 9.0}])])
                path.parent.mkdir(exist_ok=True)
                lines = "".join(json.dumps(row) + "\n" for row in own.to_dict("records"))
                text = own.to_csv(index=False, na_rep="nan") if suffix == ".csv" else lines
                path.with_name(path.name + suffix).write_text(text)
        return [folder / arm for arm in ARMS], {}

    def write(self, folder):
        """The sources, the options that name their parts, and those that say how to read them."""
        sources, names = (self.write_folders if self.in_folders else self.write_table)(folder)
        how = {"select": "val_loss"} if self.rates[0] else {}
        how |= {"take": "last"} if self.steps > 1 and not (how or self.in_folders) else {}
        how |= {"keep_failed": True} if self.failed else {}
        return sources, names | {"metric": "test_loss"}, how

    def check(self, document):
        """The runs are the pairs, or if they share their seed's luck, the seeds are."""
        is_shared = "shared_luck" in [finding["code"] for finding in document["findings"]]
        old, new = self.scores.mean(axis=1) if is_shared else self.scores.reshape(2, -1)
        test = document["comparison"]
        assert test["n_pairs"] == len(old)
        for role, own in (("baseline", old), ("idea", new)):
            found = np.array(document[role]["full"]["per_seed"], float)
            np.testing.assert_allclose(np.sort(found), np.sort(own), rtol=1e-9)
        if self.failed or len(old) > 12:
            expected = jb.stats.paired_test(*np.nan_to_num([old, new], nan=np.inf)).p_value
        else:
            expected = stats.permutation_test(
                [new - old], np.mean, permutation_type="samples"
            ).pvalue
        assert test["p_value"] == pytest.approx(expected, abs=1e-9 if test["exact"] else 0.02)


def advice_in(error):
    """The options of each "pass --flag value" in a refusal."""
    for flags in re.findall(r"pass (--.*?)(?:\.(?: |$)| to )", str(error)):
        words = [part.split() for part in " ".join(shlex.split(flags)).split("--")[1:]]
        yield {name.replace("-", "_"): value[0] if value else True for name, *value in words}


@pytest.mark.parametrize("half", range(2))
@pytest.mark.slow
def test_known_runs_are_read_rightly_and_advice_leads_to_them(half, tmp_path):
    tally = collections.Counter()
    for number in range(half, CASES, 2):
        (folder := tmp_path / str(number)).mkdir()
        layout = Layout(np.random.default_rng(number))
        sources, names, how = layout.write(folder)
        try:
            layout.check(jb.compare(*sources, **names, **how).to_dict())
        except jb.InputError as error:
            tally["refused"] += 1
            print(number, error)
        except AssertionError as error:
            raise AssertionError(f"case {number}: {vars(layout)}") from error
        if how:
            with pytest.raises(jb.InputError) as refusal:
                jb.compare(*sources, **names)
            for options in advice_in(refusal.value):
                tally["advised"] += 1
                layout.check(jb.compare(*sources, **names, **options).to_dict())
    print(dict(tally))
    assert tally["refused"] < 0.05 * CASES / 2
    assert tally["advised"] > 0.3 * CASES / 2


@pytest.mark.parametrize("column", ["sample_id", "q"])
@pytest.mark.slow
def test_items_that_share_a_seed_are_no_more_pairs(column):
    """No arm is better, but each trained model has luck of its own, from none to much."""
    significant = 0
    for number in range(CASES):
        rng = np.random.default_rng(number)
        shape = 2, rng.integers(3, 9), pick(rng, 30, 100)
        luck = pick(rng, 0, 0.01, 0.03, 0.1) * rng.normal(size=(*shape[:2], 1))
        scores = rng.random(shape[2]) + luck + 0.1 * rng.normal(size=shape)
        index = pd.MultiIndex.from_product(
            [ARMS, *map(range, shape[1:])], names=["method", "seed", column]
        )
        frame = pd.Series(scores.ravel(), index, name="score").reset_index()
        report = jb.compare(frame, pair_on=[column, "seed"])
        significant += report.to_dict()["comparison"]["p_value"] <= 0.05
    print(significant, "of", CASES)
    assert significant <= stats.binom.ppf(0.99, CASES, 0.05)

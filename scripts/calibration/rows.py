"""Tables on which two arms are equally good on fresh rows, so that any verdict is the rows' luck.

Ten features are alike, and each arm is a least-squares fit that lacks one of them. The scores and
their blocks of rows go through the kit's own protocol, test and audit.
"""

import functools
import tempfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import jaxbench as jb
from jaxbench.experiment.growth import grow
from jaxbench.judge.looks import until_decided
from jaxbench.runners.table import ScoreTable, TableArm
from jaxbench.spec.runner import RunnerOptions
from jaxbench.tracks import luck
from jaxbench.tuning.settings import Settings

DECIDED = ("helps", "harms", "mixed")
_SEEDS = 256


class Design(NamedTuple):
    """A kind of table. `gain` and `noise` are shares of the error that only training adds."""

    rows: int = 300
    metric: str = "MSE"
    group_size: int = 1
    fixed_test: bool = False
    noise: float = 0.0
    gain: float = 0.0


DESIGNS = {
    "300 rows": Design(),
    "3,000 rows": Design(3_000),
    "groups of 10": Design(600, group_size=10),
    "a fixed test set": Design(fixed_test=True),
    "accuracy": Design(metric="accuracy"),
    "correlation": Design(metric="correlation"),
    "median error": Design(metric="median error", fixed_test=True),
}
REAL_GAIN = Design(3_000, noise=0.3, gain=0.2)


def _whole_metric(metric: str, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Along the last axis. Lower is better."""
    if metric == "median error":
        return np.asarray(np.median(abs(outputs - y), axis=-1))
    a, b = (values - values.mean(axis=-1, keepdims=True) for values in (outputs, y))
    return np.asarray(1 - (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1)))


class Simulated:
    """One table, and the arms that lack each of its features."""

    def __init__(self, design: Design, number: int) -> None:
        rng = np.random.default_rng([number, 7])
        self.design = design
        self.number = number
        self.groups = np.arange(design.rows) // design.group_size
        shared = rng.normal(size=(self.groups[-1] + 1, 11))[self.groups]
        values = 0.9 * shared + 0.44 * rng.normal(size=shared.shape)
        self.x = values[:, :10]
        self.y = values.sum(axis=1)
        self.run = functools.cache(self._run)

    def _run(self, lacking: int, seed: int) -> tuple[float, np.ndarray]:
        design = self.design
        rng = np.random.default_rng([self.number, seed])
        count = self.groups[-1] + 1
        place = (np.arange(count) if design.fixed_test else rng.permutation(count))[self.groups]
        is_test = place < count // 5
        is_train = ~is_test & (rng.random(count) < 0.75)[self.groups]
        x = np.delete(self.x, lacking, axis=1)
        y = np.sign(self.y) if design.metric == "accuracy" else self.y
        weights = np.linalg.solve(x[is_train].T @ x[is_train], x[is_train].T @ y[is_train])
        outputs = x[is_test] @ weights
        y = y[is_test]
        blocks = self.groups[is_test] % luck.BLOCKS
        if design.metric in ("MSE", "accuracy"):
            errors = (outputs - y) ** 2 if design.metric == "MSE" else 1.0 * (outputs * y < 0)
            trained = design.noise * np.random.default_rng([self.number, seed, lacking]).normal()
            factor = 1 + trained - design.gain * lacking
            return factor * errors.mean(), luck.parts_of_mean(errors, blocks)
        whole = _whole_metric(design.metric, outputs, y)
        rows = luck.resamples(blocks, rng)
        without = _whole_metric(design.metric, outputs[rows], y[rows])
        return float(whole), luck.parts_from(whole, without)

    def arm(self, lacking: int) -> TableArm:
        """The arm, whose one knob is the feature that it lacks."""

        def scores(knobs: Mapping[str, Any], rows: np.ndarray) -> tuple[np.ndarray, ...]:
            runs = list(map(self.run, knobs["lacking"].tolist(), rows.tolist()))
            test, blocks = map(np.array, zip(*runs, strict=True))
            return test, test, blocks

        return TableArm(scores, {"lacking": [lacking]}, f"without x{lacking}")


def _is_decided(table: Simulated, settings: Settings) -> bool:
    arms = {"baseline": table.arm(0), "idea": table.arm(1)}
    study = until_decided(grow(ScoreTable(_SEEDS).runner(RunnerOptions()), arms, settings))
    return study.decisions[0].practical in DECIDED


def placebo(name: str, number: int) -> dict[str, float]:
    """Whether a run gives a verdict, with the rows' luck and without."""
    table = Simulated(DESIGNS[name], number)
    return {
        "8 seeds": _is_decided(table, Settings(8)),
        "32 seeds": _is_decided(table, Settings(32)),
        "auto": _is_decided(table, Settings("auto")),
        "32 seeds, by the seeds alone": _is_decided(table, Settings(32, accept=["shared_rows"])),
    }


def real_gain(number: int) -> dict[str, float]:
    """Whether a gain is found where training's noise dominates."""
    table = Simulated(REAL_GAIN, number)
    return {
        "32 seeds": _is_decided(table, Settings(32)),
        "32 seeds, by the seeds alone": _is_decided(table, Settings(32, accept=["shared_rows"])),
    }


def other_commands(number: int) -> dict[str, float]:
    """Whether a suite or an ablation gives a verdict, or a campaign keeps one of five placebos."""
    task = ScoreTable(_SEEDS)
    table = Simulated(Design(), number)
    experiment = jb.Experiment(task, table.arm(0), table.arm(1))
    suite = jb.suite(experiment, epochs=[1, 2, 3], seeds=32).to_dict()
    ablation = jb.ablate(table.arm(1), {"lacking": 0}, task, seeds=32).to_dict()
    sealed = Simulated(Design(fixed_test=True), number)
    with tempfile.TemporaryDirectory() as folder:
        campaign = jb.Campaign(folder, task, sealed.arm(0))
        is_kept = any(campaign.attempt(sealed.arm(k)).status == "kept" for k in range(1, 6))
    return {
        "suite": suite["practical_verdict"] in DECIDED,
        "ablation": ablation["parts"][0]["practical_verdict"] in DECIDED,
        "campaign": is_kept,
    }

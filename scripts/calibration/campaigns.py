"""Whole campaigns on the table runner: the AdamW table, with two live knobs."""

import collections
import dataclasses
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import jaxbench as jb
from calibration import families
from jaxbench.campaign import outcomes, stopping
from jaxbench.campaign.matchup import Matchup
from jaxbench.experiment.growth import grow
from jaxbench.judge.looks import until_decided
from jaxbench.runners.table import TableArm
from jaxbench.spec.runner import RunnerOptions

GAINS = (0.01, 0.02, 0.03, 0.05, 0.1)
LEVELS = (0.025, 0.005, 0.0005)
NO_WORSE = 0.02


class _Night(jb.Campaign):
    """A campaign whose ideas differ only by a known factor and by their starts.

    It measures no totals and saves no reports, which have no bearing on what it keeps.
    """

    def __init__(self, scratch: str, table: families.Table, decades: float, number: int) -> None:
        outcomes.saved = lambda *_: None  # type: ignore[assignment]
        self.table, self.rng = table, np.random.default_rng(number)
        self._chance, self.levels = families.Chance(self.rng, decades), dict[str, float]()
        super().__init__(scratch, table.task, self.idea("first", 1.0), seed=number)

    def idea(self, name: str, level: float) -> TableArm:
        """An arm whose scores are `level` times the table's."""
        self.levels[name] = level
        return self.table.arm(families.STEP_AND_DECAY(self._chance, self.table, True), level, name)

    def better_by(self, name: str, gain: float, no_worse: float | None = None) -> jb.Attempt:
        """Try an idea that gains this much on the champion of the moment."""
        level = self.levels[self.champion] * (1 - gain)
        attempt = self.attempt(self.idea(name, level), no_worse=no_worse)
        assert attempt.status != "crashed", attempt.error
        return attempt

    def _measure_total(self, own: int, tree: Path | None) -> None:
        pass


def placebos(how: str, folder: Path, decades: float, number: int) -> dict[str, float]:
    """100 placebos: "plain", with "again" on each that looked any better, or by "four agents"."""
    with tempfile.TemporaryDirectory() as scratch:
        night = _Night(scratch, families.load(folder / "adamw.npz"), decades, number)

        def one(k: int) -> None:
            attempt = night.better_by(f"idea {k}", 0.0)
            if how == "again" and attempt.near_miss:
                night.again(attempt.number)

        with ThreadPoolExecutor(4 if how == "four agents" else 1) as agents:
            list(agents.map(one, range(100)))
        frame = night.to_frame()
    return {
        "keep any": (frame.status == "kept").any(),
        "attempts": len(frame),
        "confirmations": (frame.alpha > 0).sum(),
        "runs": frame.runs.sum(),
    }


def gains(each: int, folder: Path, decades: float, number: int) -> dict[str, float]:
    """100 ideas in a random order, with `each` of every gain. The champions' screens count too."""
    kept, runs = collections.Counter[float](), 0
    with tempfile.TemporaryDirectory() as scratch:
        night = _Night(scratch, families.load(folder / "adamw.npz"), decades, number)
        sizes = night.rng.permutation([*GAINS * each, *[0.0] * (100 - each * len(GAINS))])
        champions = {}
        for k, gain in enumerate(sizes.tolist()):
            attempt = night.better_by(f"idea {k}", gain)
            kept[gain] += attempt.status == "kept"
            runs += attempt.runs
            for own, studies in night._arms.training._screened.items():
                champions[own] = studies[max(studies)].arms[0].runs
    return {
        **{f"{gain:.0%}": kept[gain] / each for gain in GAINS},
        "all": sum(kept[gain] for gain in GAINS) / each / len(GAINS),
        "keep a placebo": kept[0.0] > 0,
        "runs": runs + sum(champions.values()),
    }


def simplified(
    steps: Sequence[float], folder: Path, decades: float, number: int
) -> dict[str, float]:
    """20 ideas that gain each of `steps` in turn. Those that lose are tried with `no_worse`.

    The table's noise is cut to a tenth, or else hardly anything would be kept.
    """
    table = families.load(folder / "adamw.npz")
    quiet = table._replace(validation=table.validation**0.1, test=table.test**0.1)
    with tempfile.TemporaryDirectory() as scratch:
        night, levels = _Night(scratch, quiet, decades, number), [1.0]
        for k, gain in enumerate(np.resize(steps, 20).tolist()):
            if night.better_by(f"idea {k}", gain, NO_WORSE if gain < 0 else None).status == "kept":
                levels.append(night.levels[night.champion])
    return {"end too low": levels[-1] > (1 + NO_WORSE) * min(levels), "kept": len(levels) - 1}


def levels(family: str, folder: Path, decades: float, number: int) -> dict[str, float]:
    """Whether one placebo's confirmation keeps it at each level, even if it never gave up."""
    chosen, rng = families.FAMILIES[family], np.random.default_rng([number, 2])
    table = families.load(folder / f"{chosen.table}.npz")
    arms = {
        str(idea): table.arm(chosen.make(families.Chance(rng, decades), table, idea))
        for idea in (False, True)
    }
    widest = stopping.Confirmation("auto", number, alpha=2 * LEVELS[0])
    studies = list(grow(table.task.runner(RunnerOptions()), arms, widest, in_campaign=True))
    found = dict[str, float]()
    for level in LEVELS:
        settings = dataclasses.replace(widest, alpha=2 * level)
        contests = [Matchup(dataclasses.replace(one, settings=settings)) for one in studies]
        # Looks that are nowhere near a win are left out, to save their permutation tests.
        near = [one for one in contests if (m := one.summary)[0] > 1.5 * m[1] / m[2] ** 0.5]
        found[f"{level:g}"] = bool(near) and until_decided(near).won
    return found

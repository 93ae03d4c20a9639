"""Experiments on the table runner, whose right answer is known. Needs no JAX."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from calibration.families import FAMILIES, AnyTable, Chance, Version, load, one_knob, table_of
from jaxbench.experiment.growth import grow
from jaxbench.judge import verdict
from jaxbench.judge.evidence import Evidence
from jaxbench.judge.looks import until_decided
from jaxbench.judge.rules import ranges
from jaxbench.judge.rules.base import Fault
from jaxbench.judge.study import Study
from jaxbench.runners.table import TableArm
from jaxbench.spec.runner import RunnerOptions
from jaxbench.spec.space import Config
from jaxbench.tuning.settings import MAX_SEEDS, Settings


def pair(
    table: AnyTable,
    versions: list[Version],
    gain: float,
    settings: Settings,
    starts: Mapping[str, Config] | None = None,
) -> Iterator[Study]:
    """The study of a baseline and an idea after each batch. The idea scores `gain` lower."""
    arms = {"baseline": table.arm(versions[0]), "idea": table.arm(versions[1], 1 - gain)}
    return grow(table.task.runner(RunnerOptions()), arms, settings, starts)


def _moved(version: Version, chance: Chance) -> Version:
    factors = dict(zip(version.space, chance.factors(len(version.space)), strict=True))
    return Version(version.space, lambda k: version.cell({n: k[n] * factors[n] for n in factors}))


def batches(name: str, folder: Path, decades: float, number: int, root: int) -> Iterator[Study]:
    """One experiment with seeds="auto". Its batches are those of any fixed number of seeds."""
    family, rng, starts = FAMILIES[name], np.random.default_rng([number, 1]), {}
    table = table_of(family.table, folder, rng)
    versions = [family.make(Chance(rng, decades), table, idea) for idea in (False, True)]
    if family.restarts:
        (first,) = pair(table, versions, family.gain, Settings(2, root + 2**20))
        starts = {arm.name: arm.tuning.guide.centre for arm in first.arms}
        versions = [_moved(version, Chance(rng, 1.5)) for version in versions]
    return pair(table, versions, family.gain, Settings("auto", root), starts)


def fixed(studies: Iterator[Study], seeds: int) -> Study:
    """What the experiment would have been, had it been asked for this many seeds."""
    study = next(study for study in studies if study.seeds == seeds)
    return dataclasses.replace(study, settings=dataclasses.replace(study.settings, seeds=seeds))


def _is_blocked(evidence: Evidence) -> bool:
    found = (*ranges.held_back(evidence), *ranges.unsettled(evidence))
    return any(isinstance(one, Fault) and one.blocks for one in found)


def _gets_a_verdict(study: Study) -> bool:
    """Whether the test is significant. Only with a pinned step size does the audit count too."""
    evidence = study.evidence[0]
    is_significant = verdict.statistical(evidence) != verdict.NO_DIFFERENCE
    is_pinned = not (evidence.baseline.ranges or evidence.idea.ranges)
    return is_significant and not (is_pinned and study.decisions[0].blocked)


def placebo(
    counts: Sequence[int], name: str, folder: Path, decades: float, number: int
) -> dict[str, float]:
    """Whether each of these numbers of seeds gives a verdict, and what the first came to.

    With 128 seeds, `auto` is tried too. "blocked" is the share of the counts at which `held_back`
    or `unsettled` blocks.
    """
    growing, again = itertools.tee(batches(name, folder, decades, number, number))
    studies = [fixed(again, count) for count in counts]
    verdicts = {f"{study.seeds} seeds": _gets_a_verdict(study) for study in studies}
    if counts[-1] == MAX_SEEDS:
        verdicts["auto"] = _gets_a_verdict(until_decided(growing))
    return {
        **verdicts,
        "blocked": np.mean([_is_blocked(study.evidence[0]) for study in studies]).item(),
        "score": np.nanmean([arm.confirmed.chosen.test for arm in studies[0].arms]).item(),
        "runs": sum(arm.runs for arm in studies[0].arms),
    }


def gain(name: str, folder: Path, decades: float, number: int) -> dict[str, float]:
    """Whether the idea is judged to help, after the whole audit."""
    growing, again = itertools.tee(batches(name, folder, decades, number, number))
    auto, (first,) = until_decided(growing), fixed(again, 8).decisions
    return {
        "8 seeds": first.worked,
        "8 seeds, with no audit": verdict.practical(first.evidence) == "helps",
        "auto": auto.looks[-1].verdicts == ["helps"],
        "seeds": auto.seeds,
        "runs": sum(arm.runs for arm in auto.arms),
    }


def held_back(name: str, folder: Path, decades: float, number: int) -> dict[str, float]:
    """Whether eight seeds show that the baseline is held back, and whether it still loses."""
    (first,) = fixed(batches(name, folder, decades, number, number), 8).decisions
    return {
        "caught": any((one.code, one.arm) == ("held_back", "baseline") for one in first.findings),
        "loses with no audit": verdict.practical(first.evidence) == "helps",
        "loses": first.worked,
    }


def noisier(folder: Path, decades: float, number: int) -> list[bool]:
    """Whether the idea helps, with rescoring and without. Each of its runs has 20% more noise."""
    rng, table = np.random.default_rng([number, 1]), load(folder / "adamw.npz")

    def with_noise(share: float) -> TableArm:
        plain = table.arm(one_knob(Chance(rng, decades), table, False))

        def scores(knobs: Mapping[str, np.ndarray], rows: np.ndarray) -> tuple[np.ndarray, ...]:
            return (plain.scores(knobs, rows)[0] * rng.normal(1, share, len(rows)),) * 2

        return dataclasses.replace(plain, scores=scores)  # type: ignore[arg-type]

    arms = {"baseline": with_noise(0), "idea": with_noise(0.2)}
    tasks = (dataclasses.replace(table.task, one_score=flag) for flag in (True, False))
    studies = (grow(task.runner(RunnerOptions()), arms, Settings(8, number)) for task in tasks)
    return [until_decided(batches).decisions[0].worked for batches in studies]

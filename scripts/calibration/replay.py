"""The kit's own protocol and judge, with training replaced by looking scores up. Needs no JAX."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import jaxbench as jb
from calibration.families import FAMILIES, Chance, Table, Version, load
from jaxbench.judge import audit, verdict
from jaxbench.judge.evidence import Evidence, compare_scores
from jaxbench.judge.rules import ranges
from jaxbench.judge.rules.base import Fault
from jaxbench.judge.study import Setup, Study, TrainedArm, until_decided
from jaxbench.protocol import stages
from jaxbench.protocol.walls import Found
from jaxbench.spec.budget import Budget
from jaxbench.spec.runs import Jobs, Runs

COUNTS = (8, 32, 128)


def _nearest(grid: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    return np.searchsorted(np.sqrt(grid[1:] * grid[:-1]), values)


def studies(
    table: Table,
    versions: Sequence[Version],
    factors: Sequence[float],
    settings: stages.Settings,
    order: np.ndarray,
    every_batch: bool = False,
    earlier: Sequence[Found] | None = None,
) -> Iterator[Study]:
    """The protocol on `versions`, whose scores are multiplied by `factors`.

    Seed k is the table's `order[k]`, and the tuning seeds are the last.
    """
    arms, higher = [jb.Arm(abs) for _ in versions], table.higher_is_better

    def look_up(jobs: Jobs) -> Runs:
        k, count = arms.index(jobs.arm), len(jobs)
        lr, knob, factor = versions[k].cell(jobs.configs.columns)
        seeds = (order[::-1] if jobs.seeds.tuning else order)[jobs.seeds.numbers]
        cell = seeds, _nearest(table.lr, lr), _nearest(table.knob, knob)
        validation, test = (s[cell] * factor * factors[k] for s in (table.validation, table.test))
        loss = -validation if higher else validation
        return Runs(validation[:, None], loss, test, np.zeros(count), np.full(count, ""), {})

    def train(requests: Sequence[Jobs]) -> list[Runs]:
        return list(map(look_up, requests))

    setup = Setup("", "", higher, 1.0 if higher else None, (), 1, Budget(1, 1, (1,)), "", "", {})
    spaces = [version.space for version in versions]
    for look in stages.conduct(arms, spaces, settings, higher, train, train, every_batch, earlier):
        trained = [TrainedArm("", tuned, "", 1, 1, {}, setup.budget) for tuned in look]
        yield Study(setup, settings, trained, {})


def _moved(version: Version, chance: Chance) -> Version:
    factors = dict(zip(version.space, chance.factors(len(version.space)), strict=True))
    return Version(version.space, lambda k: version.cell({n: k[n] * factors[n] for n in factors}))


def _looks(name: str, folder: Path, decades: float, number: int) -> Iterator[Study]:
    """One experiment with seeds="auto". Its batches are those of any fixed number of seeds."""
    family, rng = FAMILIES[name], np.random.default_rng(number)
    table, factors, earlier = load(folder / f"{family.table}.npz"), (1, 1 - family.gain), None
    versions = [family.make(Chance(rng, decades), table, idea) for idea in (False, True)]
    order = rng.permutation(len(table.test))
    if family.restarts:
        (first,) = studies(table, versions, factors, stages.Settings(2, number + 2**20), order)
        earlier = [Found(arm.tuned.located.best, arm.tuned.located.walls) for arm in first.arms]
        versions = [_moved(version, Chance(rng, 1.5)) for version in versions]
    return studies(table, versions, factors, stages.Settings("auto", number), order, False, earlier)


def _is_blocked(evidence: Evidence) -> bool:
    found = (*ranges.held_back(evidence), *ranges.unsettled(evidence))
    return any(isinstance(one, Fault) and one.blocks for one in found)


def _at_full_alpha(evidence: Evidence) -> Evidence:
    test = compare_scores(evidence.baseline.scores, evidence.idea.scores, evidence.sign < 0, 0.05)
    return dataclasses.replace(evidence, comparison=test, share=1.0)


def placebo(name: str, folder: Path, decades: float, number: int) -> dict[str, float]:
    """Whether the test is significant, blocked or not, and what the first eight seeds came to.

    "blocked" is the share of the fixed counts at which `held_back` or `unsettled` blocks.
    """
    growing, again = itertools.tee(_looks(name, folder, decades, number))
    auto, looks = until_decided(growing), {study.seeds: study for study in again}
    fixed = [_at_full_alpha(looks[count].evidence()[0]) for count in COUNTS]
    found = {
        f"{count} seeds": verdict.statistical(evidence) != verdict.NO_DIFFERENCE
        for count, evidence in zip(COUNTS, fixed, strict=True)
    }
    return {
        **found,
        "auto": auto.looks[-1].p_value <= 0.05,
        "blocked": np.mean(list(map(_is_blocked, fixed))).item(),
        "blocked with auto": _is_blocked(auto.evidence()[0]),
        "score": np.nanmean([arm.scores for arm in fixed[0].arms.values()]).item(),
        "runs": sum(arm.runs for arm in looks[COUNTS[0]].arms),
    }


def gain(name: str, folder: Path, decades: float, number: int) -> dict[str, float]:
    """Whether the idea is judged to help, after the whole audit."""
    growing, again = itertools.tee(_looks(name, folder, decades, number))
    auto, first = until_decided(growing), _at_full_alpha(next(again).evidence()[0])
    return {
        "8 seeds": verdict.judge(first, audit.examine(first).findings).worked,
        "8 seeds, with no audit": verdict.judge(first, ()).worked,
        "auto": auto.looks[-1].verdicts == ["helps"],
        "seeds": auto.seeds,
    }


def held_back(name: str, folder: Path, decades: float, number: int) -> dict[str, float]:
    """Whether eight seeds show that the baseline is held back, and whether it still loses."""
    evidence = _at_full_alpha(next(_looks(name, folder, decades, number)).evidence()[0])
    findings = audit.examine(evidence).findings
    return {
        "caught": any((one.code, one.arm) == ("held_back", "baseline") for one in findings),
        "loses with no audit": verdict.judge(evidence, ()).worked,
        "loses": verdict.judge(evidence, findings).worked,
    }

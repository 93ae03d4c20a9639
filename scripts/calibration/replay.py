"""The kit's own protocol and judge, with training replaced by looking scores up. Needs no JAX."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxbench as jb
from jaxbench.judge.evidence import compare_scores
from jaxbench.judge.study import Setup, Study, TrainedArm, until_decided
from jaxbench.protocol import stages
from jaxbench.protocol.search import Goal
from jaxbench.spec.budget import Budget
from jaxbench.spec.runs import Jobs, Runs
from jaxbench.spec.space import Space

Knobs = Mapping[str, np.ndarray]
COUNTS = (8, 32, 128)


class Version(NamedTuple):
    """One arm: its space, and from its knobs to the table's two and a factor on the score."""

    space: Space
    cell: Callable[[Knobs], tuple[np.ndarray, np.ndarray | float, np.ndarray | float]]


class Table(NamedTuple):
    """Scores as `[seed, lr, knob]`."""

    lr: np.ndarray
    knob: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def best_rate(self) -> float:
        """The step size of the best cell on the first seeds."""
        means = np.nan_to_num(self.validation[:16], nan=np.inf).mean(axis=0)
        return float(self.lr[means.min(axis=1).argmin()])


Maker = Callable[[np.random.Generator, Table, bool], Version]
"""Makes the baseline, or with the flag the idea. Each rescales its knobs by factors of its own."""


def _factors(rng: np.random.Generator, count: int) -> np.ndarray:
    return 10 ** rng.uniform(-0.5, 0.5, count)


def one_knob(rng: np.random.Generator, table: Table, idea: bool) -> Version:
    """The step size alone."""
    (a,) = _factors(rng, 1)
    return Version({"lr": jb.log(1e-3, 1e-2)}, lambda k: (a * k["lr"], 0.0, 1.0))


def two_knobs(lr: tuple[float, float], knob: tuple[float, float]) -> Maker:
    """Both of the table's knobs, from these starting ranges."""

    def make(rng: np.random.Generator, table: Table, idea: bool) -> Version:
        a, b = _factors(rng, 2)
        space = {"lr": jb.log(*lr), "knob": jb.log(*knob)}
        return Version(space, lambda k: (a * k["lr"], b * k["knob"], 1.0))

    return make


USUAL = two_knobs((1e-3, 1e-2), (1e-2, 1.0))


def four_knobs(rng: np.random.Generator, table: Table, idea: bool) -> Version:
    """Two more, made up. Each costs 10% when it is a decade off."""
    (space, cell), (c, d) = USUAL(rng, table, idea), _factors(rng, 2)

    def worse(k: Knobs) -> np.ndarray:
        return (1 + 0.1 * np.log10(c * k["c"]) ** 2) * (1 + 0.1 * np.log10(d * k["d"]) ** 2)

    return Version(
        {**space, "c": jb.log(0.1, 10), "d": jb.log(0.1, 10)}, lambda k: (*cell(k)[:2], worse(k))
    )


def linear_momentum(rng: np.random.Generator, table: Table, idea: bool) -> Version:
    """The momentum on a linear axis, whose ends differ between the arms."""
    (a,), low, high = _factors(rng, 1), rng.uniform(0.01, 0.2), rng.uniform(0.95, 0.99)
    space: Space = {"lr": jb.log(1e-3, 1e-2), "momentum": jb.linear(low, high)}
    return Version(space, lambda k: (a * k["lr"], 1 / k["momentum"] - 1, 1.0))


def near_a_bound(rng: np.random.Generator, table: Table, idea: bool) -> Version:
    """The step size is bounded at one and a half times the best one."""
    a, b = _factors(rng, 2)
    bound = 1.5 * table.best_rate / a
    space = {"lr": jb.log(1e-4, 1e-3, bounds=(None, bound)), "knob": jb.log(1e-2, 1.0)}
    return Version(space, lambda k: (a * k["lr"], b * k["knob"], 1.0))


def extra_noise(rng: np.random.Generator, table: Table, idea: bool) -> Version:
    """Only the idea has the table's second knob, the size of a noise."""
    return (
        two_knobs((1e-3, 1e-2), (1e-3, 1e-1))(rng, table, idea)
        if idea
        else one_knob(rng, table, idea)
    )


class Family(NamedTuple):
    """Pairs of arms on one table. The idea's scores are multiplied by 1 - `gain`."""

    table: str
    make: Maker
    gain: float = 0.0


FAMILIES = {
    "AdamW, step size alone": Family("adamw", one_knob),
    "AdamW and its decay": Family("adamw", USUAL),
    "SGD and its decay": Family("sgd_decay", two_knobs((1e-2, 1e-1), (1e-4, 1e-2))),
    "SGD and its momentum": Family("momentum", USUAL),
    "AdamW, four knobs": Family("adamw", four_knobs),
    "SGD at a cliff": Family("cliff", one_knob),
    "momentum on a linear axis": Family("momentum", linear_momentum),
    "AdamW near a bound": Family("adamw", near_a_bound),
    "Adam with a knob for noise": Family("noise", extra_noise),
    "RMSProp and its epsilon": Family("rmsprop", two_knobs((1e-3, 1e-2), (1e-5, 1e-3))),
    "10% gain, step size alone": Family("adamw", one_knob, 0.1),
    "10% gain, AdamW and its decay": Family("adamw", USUAL, 0.1),
}


@functools.cache
def load(path: Path) -> Table:
    """A saved table."""
    with np.load(path) as saved:
        return Table(*(saved[name].astype(np.float64) for name in Table._fields))


def _nearest(grid: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    return np.searchsorted(np.sqrt(grid[1:] * grid[:-1]), values)


def studies(
    table: Table,
    versions: Sequence[Version],
    factors: Sequence[float],
    settings: stages.Settings,
    order: np.ndarray,
    every_batch: bool = False,
) -> Iterator[Study]:
    """The protocol on `versions`, whose scores are multiplied by `factors`.

    Seed k is the table's `order[k]`, and the tuning seeds are the last.
    """
    arms = [jb.Arm(abs) for _ in versions]

    def look_up(jobs: Jobs) -> Runs:
        k, count = arms.index(jobs.arm), len(jobs)
        if not count:
            return Runs.none()
        lr, knob, factor = versions[k].cell(jobs.configs.columns)
        seeds = (order[::-1] if jobs.seeds.tuning else order)[jobs.seeds.numbers]
        cell = seeds, _nearest(table.lr, lr), _nearest(table.knob, knob)
        validation, test = (s[cell] * factor * factors[k] for s in table[2:])
        return Runs(validation[:, None], validation, test, np.zeros(count), np.full(count, ""), {})

    def train(requests: Sequence[Jobs]) -> list[Runs]:
        return list(map(look_up, requests))

    def arm(tuned: stages.Tuned) -> TrainedArm:
        # A placebo gets no help from the audit of its tuning, which could only withhold a verdict.
        located = tuned.located if len(set(factors)) > 1 else tuned.located._replace(trials=())
        return TrainedArm("", tuned._replace(located=located), "", 1, 1, {}, setup.budget)

    setup = Setup("", "", False, None, (), 1, Budget(1, 1, (1,)), "", "", {})
    goal, spaces = Goal(False, float(table.test[0, 0, 0])), [version.space for version in versions]
    for look in stages.conduct(arms, spaces, settings, goal, train, train, every_batch):
        yield Study(setup, settings, list(map(arm, look)), {})


def experiment(name: str, folder: Path, number: int) -> list[float]:
    """Whether the test is significant at each of `COUNTS` and with "auto", the seeds that "auto"
    took, and the baseline's mean score. With a gain, only a win on the first seeds counts."""
    family, rng = FAMILIES[name], np.random.default_rng(number)
    table = load(folder / f"{family.table}.npz")
    versions = [family.make(rng, table, idea) for idea in (False, True)]
    # The batches are the same however many seeds there are, so one experiment serves every count.
    settings, order = stages.Settings("auto", number), rng.permutation(len(table.test))
    growing, again = itertools.tee(studies(table, versions, (1, 1 - family.gain), settings, order))
    last = until_decided(growing).looks[-1]
    study = next(again) if family.gain else list(again)[-1]
    baseline, idea = (arm.evidence.scores for arm in study.arms)
    found = [np.nan] * len(COUNTS)
    for k, count in enumerate(COUNTS[:1] if family.gain else COUNTS):
        test = compare_scores(baseline[:count], idea[:count], False, 0.05)
        found[k] = test.significant and (not family.gain or test.ci[1] < 0)
    auto = last.verdicts[0] == "helps" if family.gain else last.p_value <= 0.05
    return [*found, auto, last.seeds, float(np.nanmean(baseline[: COUNTS[0]]))]

"""Rules about where each seed's winner lay on a range: against a limit, or still on its way."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from jaxbench.judge import verdict
from jaxbench.judge.evidence import ArmEvidence, Evidence, RangeEvidence
from jaxbench.judge.rules.base import Fault, Results, Unchecked, exceeds_noise
from jaxbench.spec.space import is_number, step_size_in
from jaxbench.tuning.confirm import BATCH, batch_ends
from jaxbench.tuning.guides import recent

CROWDED = 0.875
"""Winners crowd a limit if, on average, they lie nearer to it than this share of their rivals."""

SLIVER = 2.0
"""A starting range narrower than this factor says that the knob is sensitive on a finer scale."""

WIDER = 2.0
"""A linear axis this many times as wide as the other arm's is tuned too coarsely to compare."""

BY_CHANCE = 3.5
"""A trend counts if it is this many standard errors."""

_ENDS = ("lower", "upper")


def _positions(axis: RangeEvidence, values: object) -> np.ndarray:
    """Values on the axis's own scale. None, for a seed that diverged, becomes NaN."""
    values = np.array(values, float)
    if axis.scale == "near one":
        return np.asarray(-np.log10(1 - values))
    return np.log10(values) if axis.scale == "log" else values


def _limits(axis: RangeEvidence) -> Iterator[tuple[int, float]]:
    """Each end, 0 or 1, at which the user set a limit. Nothing lies beyond zero."""
    return ((end, limit) for end, limit in enumerate(axis.limits) if limit)


def _near(axis: RangeEvidence, limit: float) -> bool:
    """Whether the winners lie within half a decade of a limit, or a quarter of a linear axis."""
    winners = _positions(axis, [value for value in axis.winners if value is not None])
    near = 0.5 if axis.scale != "linear" else np.ptp(_positions(axis, axis.limits)) / 4
    return bool(winners.size and abs(np.median(winners) - _positions(axis, limit)) < near)


def _crowds(axis: RangeEvidence, end: int, limit: float) -> bool:
    if not _near(axis, limit):
        return False
    ranks = np.array([rank for rank in axis.ranks if rank is not None])
    by_luck = 0.5 + 2.4 / math.sqrt(12 * len(ranks))  # A rank by luck is uniform.
    return bool(np.mean(ranks if end else 1 - ranks) >= max(CROWDED, by_luck))


def _best_value(arm: ArmEvidence, name: str) -> object:
    """The median of the tested seeds' winners."""
    winners = arm.ranges[name].winners if name in arm.ranges else ()
    finite = [value for value in winners if value is not None]
    if finite and len(winners) == len(arm.scores or ()):
        return float(np.median(finite))
    return (arm.best or {}).get(name)


def _why_held(name: str, axis: RangeEvidence, other: ArmEvidence) -> Iterator[str]:
    theirs = _best_value(other, name)
    for end, limit in _limits(axis):
        where = f"{_ENDS[end]} limit, {limit:.3g}"
        beyond = is_number(theirs) and (theirs > limit if end else theirs < limit)
        # A limit costs nothing with a wall inside it. Nor does one far from a step size's winners,
        # since a step size is never idle, and each optimizer has a scale of its own.
        harmless = axis.walls[end] or (step_size_in([name]) and not _near(axis, limit))
        if _crowds(axis, end, limit):
            yield f"The seeds' best values of {name} crowd its {where}"
        elif end and step_size_in([name]) and axis.scale == "log" and not any(axis.walls):
            yield f"No value of {name} stood out from the others below its {where}"
        elif beyond and not harmless:
            yield f"{other.name} does best at {name}={theirs:.3g}, beyond this arm's {where}"


def _rescaling_closes_the_gap(arm: ArmEvidence, other: ArmEvidence, sign: int) -> bool:
    """Whether another step size than its pinned one makes up half of what the arm is behind."""
    rescaled = arm.rescaled
    if not rescaled or rescaled.best == rescaled.given:
        return False
    count = len(rescaled.validation)
    if not len(arm.validation) == len(other.validation) >= count:
        return False
    pinned, better, rival = (
        sign * np.array(scores, float)
        for scores in (arm.validation, rescaled.validation, other.validation)
    )
    if np.isnan(pinned[:count]).sum() > np.isnan(better).sum():
        return True
    gains = (pinned[:count] - better)[np.isfinite(pinned[:count] - better)]
    gaps = (pinned - rival)[np.isfinite(pinned - rival)]
    if not (gains.size and gaps.size):
        return False
    return exceeds_noise(gains.tolist(), 1) and bool(gains.mean() > gaps.mean() / 2 > 0)


def held_back(evidence: Evidence) -> Results:
    """A pinned step size, a bound or the end of a linear axis keeps an arm from better values."""
    ahead = verdict.leader(evidence)
    arms = evidence.arms
    if not any(arm.ranges for arm in arms.values()) and not evidence.tuned_apart:
        yield Unchecked("it needs the limits of the arms' ranges")
    for (role, arm), other in zip(arms.items(), reversed(arms.values()), strict=True):
        if arm.rescaled and _rescaling_closes_the_gap(arm, other, evidence.sign):
            is_decided = evidence.comparison is None or evidence.comparison.significant
            knob, given, best, _ = dataclasses.astuple(arm.rescaled)
            yield Fault(
                role,
                f"With {knob}={best:.3g} in place of its {given:.3g}, it makes up much of "
                f"its gap to {other.name}. Tune {knob} in both arms, as with jb.log or --tune.",
                blocks=is_decided and ahead not in (None, role),
            )
        for name, axis in arm.ranges.items():
            remedy = (
                "Move that end of its linear axis"
                if axis.limits == axis.start
                else "Move that bound"
            )
            for reason in _why_held(name, axis, other):
                blocks = ahead not in (None, role)
                yield Fault(role, f"{reason}, so this arm may be held back. {remedy}.", blocks)


def _why_coarse(name: str, arm: ArmEvidence, other: ArmEvidence) -> Iterator[str]:
    axis = arm.ranges[name]
    theirs = other.ranges.get(name)
    (low, high) = axis.start
    ends = list(filter(None, (*axis.walls, *axis.limits)))
    sliver = axis.scale == "log" and name != arm.step_size and high < SLIVER * low
    if sliver and any(low / 11 < end < high * 11 for end in ends):
        yield (
            f"{name} starts between {low:.3g} and {high:.3g}, beside a bound or a much worse "
            "value. But a log axis is tuned in steps of up to a decade, so few trials fell there. "
            "Use jb.linear, or else start it on a wider range."
        )
    if theirs and axis.scale == theirs.scale == "linear":
        (first, last) = theirs.start
        best = _best_value(arm, name)
        if high - low >= WIDER * (last - first) and is_number(best) and first <= best <= last:
            yield (
                f"Its trials of {name} were spread from {low:.3g} to {high:.3g}, and those of "
                f"{other.name} only from {first:.3g} to {last:.3g}, where this arm does best too. "
                "So it was tuned more coarsely. Give both arms the same range."
            )


def coarse_axis(evidence: Evidence) -> Results:
    """Few of an arm's trials fell where a knob does best, because of the axis that it was given.

    That happens on a narrow log axis, and on a linear one far wider than the other arm's.
    """
    ahead = verdict.leader(evidence)
    arms = evidence.arms
    for (role, arm), other in zip(arms.items(), reversed(arms.values()), strict=True):
        for name in arm.ranges:
            for reason in _why_coarse(name, arm, other):
                yield Fault(role, reason, blocks=ahead not in (None, role))


def _batches(seeds: int) -> list[np.ndarray]:
    """The seeds of each whole batch."""
    parts = np.split(np.arange(seeds), batch_ends(seeds)[:-1])
    return [rows for rows in parts if len(rows) >= BATCH]


def _travelling(axis: RangeEvidence, batches: list[np.ndarray]) -> bool:
    """Whether the winners went one way, further than those of a knob that does nothing wander."""
    positions = _positions(axis, axis.winners)
    groups = [part[np.isfinite(part)] for part in (positions[rows] for rows in batches)]
    if min(map(len, groups)) < 2:
        return False
    centres = np.array([group.mean() for group in groups])
    half = len(groups) // 2
    step = math.sqrt(np.mean([group.var(ddof=1) / len(group) for group in groups]))
    late_less_early = np.repeat([0, -1 / half, 1 / half], [len(groups) % 2, half, half])
    moved = late_less_early @ centres
    # A batch's luck counts in its own mean, and a share of it in every later batch's. That makes a
    # random walk, which is seen through noise.
    windows = [recent(rows[-1] + 1) for rows in batches]
    shares = [min(1.0, BATCH / (window.stop - window.start)) for window in windows]
    effects = late_less_early - shares * np.cumsum(late_less_early)
    by_luck = step * math.sqrt(1 + effects @ effects)
    return bool(abs(moved) > BY_CHANCE * by_luck and moved * (centres[-1] - centres[-2]) > 0)


def _latest(axis: RangeEvidence) -> float:
    return float(np.median([value for value in axis.winners if value is not None][-BATCH:]))


def _catching_up(deficits: np.ndarray, batches: list[np.ndarray]) -> tuple[float, float]:
    """How much an arm gained on the other from the early batches to the late, and its error."""
    halves = batches[: len(batches) // 2], batches[len(batches) // 2 :]
    early, late = (
        part[np.isfinite(part)] for part in (deficits[np.concatenate(half)] for half in halves)
    )
    if min(len(early), len(late)) < 2:
        return 0.0, 0.0
    error = math.sqrt(early.var(ddof=1) / len(early) + late.var(ddof=1) / len(late))
    return float(early.mean() - late.mean()), error


def unsettled(evidence: Evidence) -> Results:
    """An arm's centre was still travelling, or its scores still improving, between batches."""
    test = evidence.comparison
    ahead = verdict.leader(evidence)
    if not (test and test.diffs and len(batches := _batches(len(test.diffs))) > 1):
        return
    for (role, arm), side in zip(evidence.arms.items(), (-1, 1), strict=True):
        retuned = {
            k: axis for k, axis in arm.ranges.items() if len(axis.winners) == len(test.diffs)
        }
        gained, error = _catching_up(side * evidence.sign * np.array(test.diffs), batches)
        signs = [
            f"its best {name} was still moving one way, to {_latest(axis):.2g}"
            for name, axis in retuned.items()
            if _travelling(axis, batches)
        ]
        if retuned and gained > BY_CHANCE * error > 0:
            signs.append(f"it gained {gained:.3g} on the other arm")
        if signs:
            yield Fault(
                role,
                f"From the early seeds to the late ones, {' and '.join(signs)}. Its tuning had not "
                "settled. Start its ranges about the values that the last seeds chose, and "
                "use a new root seed.",
                blocks=ahead not in (None, role) and abs(test.estimate) <= gained + error,
            )

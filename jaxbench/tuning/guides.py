"""Where the next seeds begin their climbs, given what the earlier ones found."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from jaxbench.spec.space import Config, Range, Space, Value, ranges
from jaxbench.tuning import spaces
from jaxbench.tuning.climb import Guide
from jaxbench.tuning.lines import Scored

RECENT = 8
"""The centre is the mean of at least this many of the latest winners."""

_LEADERS = 3
_DOUBT = 2.0
"""A valley's slope is fitted to each seed's best few trials, and shrunk by this much towards none.
"""

_SLOPE_SEEDS = 32


def recent(seeds: int) -> slice:
    """The seeds whose winners set the centre.

    The first quarter began at a rough place, and are forgotten. The rest count for longer as seeds
    are added, since a centre that wanders spends whole batches in a poor place, which fools the
    test.
    """
    return slice(max(seeds // 4, seeds - RECENT - seeds // 4), seeds)


def _position(name: str, axis: Range, config: Config) -> float:
    return axis.position(config[name])  # type: ignore[arg-type]


def _slopes(space: Space, climbs: Sequence[Sequence[Scored]]) -> dict[str, float]:
    """The regression of the step size on the other ranges, among each seed's best trials."""
    axes = ranges(space)
    leaders = [trials[:_LEADERS] for trials in climbs if len(trials) > _LEADERS]
    if len(axes) < 2 or not leaders:
        return {}
    positions = np.array(
        [
            [[_position(name, axis, trial.config) for name, axis in axes.items()] for trial in best]
            for best in leaders
        ]
    )
    offsets = (positions - positions.mean(axis=1, keepdims=True)).reshape(-1, len(axes))
    step = offsets[:, 0]
    others = offsets[:, 1:]
    spread = others.T @ others + _DOUBT * np.eye(len(axes) - 1)
    return dict(zip(list(axes)[1:], np.linalg.solve(spread, others.T @ step).tolist(), strict=True))


def _shifts(
    space: Space, centre: Config, climbs: Sequence[Sequence[Scored]]
) -> dict[tuple[str, Value], float]:
    """How far each listed value's best step size lay from that of the centre's value."""
    shifts: dict[tuple[str, Value], list[float]] = {}
    for step_size, axis in list(ranges(space).items())[:1]:
        for name in spaces.lists(space):
            for trials in climbs:
                steps = {  # The best trial comes last here, and so it counts.
                    trial.config[name]: _position(step_size, axis, trial.config)
                    for trial in reversed(trials)
                    if trial.score.error < math.inf
                }
                for value in steps if centre[name] in steps else ():
                    shifts.setdefault((name, value), []).append(steps[value] - steps[centre[name]])
    return {key: statistics.fmean(values) for key, values in shifts.items()}


def first(space: Space, config: Config, listed: Sequence[Scored]) -> Guide:
    """The guide that the rough place gives."""
    ranked = sorted(listed, key=lambda trial: trial.score)
    return Guide(config, {}, _shifts(space, config, [ranked]))


def after(space: Space, guide: Guide, climbs: Sequence[Sequence[Scored]]) -> Guide:
    """The guide for the seeds that follow these. A seed on which every run failed has no say."""

    def sound(some: Sequence[Sequence[Scored]]) -> list[Sequence[Scored]]:
        return [trials for trials in some if trials[0].score.error < math.inf]

    latest = sound(climbs[recent(len(climbs))])
    if not latest:
        return guide
    winners = [trials[0].config for trials in latest]
    centre = dict(guide.centre)
    for name in spaces.lists(space):
        centre[name] = statistics.mode(winner[name] for winner in reversed(winners))
    shifts = {
        (name, value): shift - guide.shifts.get((name, centre[name]), 0.0)
        for (name, value), shift in guide.shifts.items()
    }
    shifts |= _shifts(space, centre, latest)
    for k, (name, axis) in enumerate(ranges(space).items()):
        positions = [_position(name, axis, winner) for winner in winners]
        shifted = sum(shifts.get(item, 0.0) for winner in winners for item in winner.items())
        centre[name] = axis.value((sum(positions) - (0 if k else shifted)) / len(winners))
    return Guide(centre, _slopes(space, sound(climbs[-_SLOPE_SEEDS:])), shifts)

"""One seed's tuning: a climb on a lattice of its own, until no neighbour is better.

A test over seeds at one configuration compares configurations, and so rewards the arm whose grid
happened to land nearer its optimum. A lattice at a random offset, for each seed and each arm, turns
that luck into noise that the test accounts for.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxbench.spec.space import Config, Range, Space, Value, is_number
from jaxbench.tuning.lines import SIDES, Scored
from jaxbench.tuning.search import Request, Search

LONE_SPACING = 0.25
STEP_SPACING = 0.4
KNOB_SPACING = 1.0
"""Decades between neighbours: for an arm's only range, and else for its first and for the others.
"""

WOBBLE = 0.2
"""Each other range leans along the first by up to this many decades more or less, at random."""

MOST_PER_KNOB = 16

Point: TypeAlias = tuple[int, ...]
"""The steps along each range, and then the position in each list."""


class Guide(NamedTuple):
    """What the earlier seeds have shown of where to look.

    Attributes:
        centre: Where a climb begins.
        slopes: How far the best step size moves with each decade of another range.
        shifts: How far it moves with a listed value, in place of the centre's.
    """

    centre: Config
    slopes: Mapping[str, float]
    shifts: Mapping[tuple[str, Value], float]


def adjacent(values: Sequence[Value], index: int) -> list[int]:
    """A listed value's neighbours: the next number on each side, and all that are not numbers."""
    return [
        other
        for other, value in enumerate(values)
        if other != index
        and (abs(other - index) == 1 or not (is_number(value) and is_number(values[index])))
    ]


class Lattice:
    """An unbounded lattice over these `axes`, of which the first range is the step size.

    Each other range leans along the step size by half a spacing and by the guide's slope, since
    valleys run aslant. So a point has two neighbours along the step size, and four for each other.
    """

    def __init__(self, axes: Space, guide: Guide, rng: np.random.Generator) -> None:
        self._ranges = {name: axis for name, axis in axes.items() if isinstance(axis, Range)}
        self._lists = {name: axis for name, axis in axes.items() if isinstance(axis, tuple)}
        self._guide = guide
        self._rng = rng
        count = len(self._ranges)
        self._spacing = STEP_SPACING if count > 1 else LONE_SPACING
        self._offsets = rng.uniform(-0.5, 0.5, count).tolist()
        self._leans = (self._spacing / 2 + rng.uniform(-WOBBLE, WOBBLE, count)).tolist()
        self._centre = [
            axis.position(guide.centre[name])  # type: ignore[arg-type]
            for name, axis in self._ranges.items()
        ]
        listed = (values.index(guide.centre[name]) for name, values in self._lists.items())
        self._origin = (0,) * count + tuple(listed)
        self._inward = -1 if count and self._offsets[0] > 0 else 1

    def config(self, point: Point) -> Config:
        """The knobs at a point. Beyond a bound, a knob is at the bound."""
        config = dict(self._guide.centre)
        moved = 0.0
        indices = point[len(self._ranges) :]
        for (name, values), index in zip(self._lists.items(), indices, strict=True):
            config[name] = values[index]
            moved += self._guide.shifts.get((name, values[index]), 0.0)
        for k, (name, axis) in reversed(list(enumerate(self._ranges.items()))):
            steps = point[k] + self._offsets[k]
            if k:
                distance = steps * KNOB_SPACING
                moved += point[k] * self._leans[k] + distance * self._guide.slopes.get(name, 0.0)
            else:
                distance = steps * self._spacing + moved
            config[name] = axis.value(self._centre[k] + distance)
        return config

    def neighbours(self, point: Point) -> Iterator[Point]:
        """The points next to one."""
        count = len(self._ranges)
        sides = self._inward, -self._inward
        if count:
            yield from (_moved(point, 0, 0, side) for side in sides)
        for k in range(1, count):
            for side in SIDES:
                yield from (_moved(point, k, side, along) for along in (0, -side))
        for k, values in enumerate(self._lists.values(), count):
            for index in adjacent(values, point[k]):
                alongs = (0, self._inward) if count else (0,)
                yield from (_moved(point, k, index - point[k], along) for along in alongs)

    def first(self, with_scouts: bool) -> list[Point]:
        """The centre's point and its neighbours. A lone range begins with one on each side.

        In noise a climb stops early, and the centre creeps. More seeds would see that, so later
        ones send scouts two or three spacings out on each side of every range.
        """
        points = [self._origin, *self.neighbours(self._origin)]
        count = len(self._ranges)
        if count == len(self._origin) == 1:
            points = points[:2]
        for k in range(count if with_scouts else 0):
            for side in SIDES:
                far = side * int(self._rng.integers(2, 4))
                along = -far // 2 + int(self._rng.integers(-1, 2)) if k else 0
                points.append(_moved(self._origin, k, far, along))
        return points

    def nearest(self, count: int) -> list[Point]:
        """A few points about the centre, for a seed that may not try all of the first."""
        origin, *others = self._origin, *self.neighbours(self._origin)
        return [origin, *(others[k] for k in self._rng.permutation(len(others))[: count - 1])]


def _moved(point: Point, axis: int, steps: int, along_first: int) -> Point:
    moved = list(point)
    moved[axis] += steps
    moved[0] += along_first
    return tuple(moved)


def climb(lattice: Lattice, seed: int, most: int, with_scouts: bool) -> Search[list[Scored]]:
    """A seed's trials, the best first. It tries all of a point's neighbours before it moves."""
    trials: dict[Point, Scored] = {}
    seen: set[tuple[Value, ...]] = set()
    wanted = lattice.first(with_scouts)
    if len(lattice.first(with_scouts=False)) > most:
        wanted = lattice.nearest(most)
    while True:
        new = {}
        for point in wanted:
            if point not in trials and len(seen) < most:
                config = lattice.config(point)
                if (values := tuple(config.values())) not in seen:
                    seen.add(values)
                    new[point] = config
        if not new:
            return sorted(trials.values(), key=lambda trial: trial.score)
        scores = yield [Request(config, "centre", seed) for config in new.values()]
        trials.update(zip(new, map(Scored, scores, new.values()), strict=True))
        best = min(trials, key=lambda point: trials[point].score)
        if trials[best].score.error == math.inf:
            best = min(trials)  # The smallest step size.
        wanted = list(lattice.neighbours(best))

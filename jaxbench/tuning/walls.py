"""Finding each range's walls on one tuning seed, an axis at a time."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxbench.spec.seeds import Seed, Stream
from jaxbench.spec.space import Config, Linear, Log, Space, ranges, step_size_in, step_size_of
from jaxbench.tuning.line import HARMLESS, SIDES, UP, WALL, Line
from jaxbench.tuning.search import Request, Search, Trial, best_trial, climb, rank, together

MOST_PASSES = 4

BACK_OFF = 0.45
"""Decades by which a step size next to its upper wall retreats before other knobs are searched.
At the edge of stability, any knob that damps the steps would look useful."""

JUMP = 4
"""How many decades a knob jumps, to see whether it has trapped the step size."""

FAR = 2
"""A knob that moves this many decades has left the region where it started."""

NOISE = 3.0
"""With no step size to give an untrained score, a wall is this many standard deviations worse."""


class Walls(NamedTuple):
    """What the last search along one range found.

    Attributes:
        low: The nearest smaller value that is plainly worse, or None if none was found.
        high: The nearest larger one.
        searched: The smallest and the largest value that was tried.
        idle: Whether every value gave the same score.
    """

    low: float | None
    high: float | None
    searched: tuple[float, float]
    idle: bool


class Found(NamedTuple):
    """A configuration between the walls, and those walls for each range."""

    config: Config
    walls: Mapping[str, Walls]


class Scan(NamedTuple):
    """The first runs of a line, in decades from where it begins."""

    step_size: Sequence[int]
    other: Sequence[int]


WIDE = Scan(range(-8, 5, 2), range(-6, 7, 2))
"""From a start that may be anywhere. Walking outward would stop in the first dip, such as the one
where a step size is so large that the model predicts a constant."""

NEAR = Scan((-6, -1, 0, 1), (-1, 0, 1))
"""From a place that is thought to be good. The lowest step size gives the untrained score."""


class _Lattice(NamedTuple):
    """Whole decades of an axis, from a random offset."""

    axis: Log
    offset: float

    def value(self, place: float) -> float:
        return self.axis.clip(10 ** (place + self.offset))

    def place(self, value: Any) -> float:
        return math.log10(value) - self.offset

    @property
    def ends(self) -> tuple[int, int]:
        low, high = map(self.place, self.axis.bounds)
        return math.floor(low), math.ceil(high)


class Finder:
    """The searches for one arm's walls.

    The offsets depend on the root seed alone. So arms that differ only in their starting ranges
    try the same values, and an idea that changes nothing is seen to give the same scores.
    """

    def __init__(self, space: Space, root: int, higher_is_better: bool) -> None:
        named = step_size_in(space)
        axes = ranges(space)
        self._axes = dict(sorted(axes.items(), key=lambda item: item[0] != named))
        self._higher_is_better = higher_is_better
        # An axis that is only taken for the step size may be a decay, which does not stop learning.
        self._first = step_size_of(space)
        self._is_step_size = step_size_of(space) == named
        offsets = Seed(root, 0, tuning=True).generator(Stream.TRIALS).uniform(size=len(axes))
        self._lattices = {
            name: _Lattice(axis, offset)
            for (name, axis), offset in zip(self._axes.items(), offsets.tolist(), strict=True)
            if isinstance(axis, Log)
        }

    def settle(self, config: Config) -> Search[Found]:
        """Pass over all the ranges at least twice, and for as long as that gains much.

        A knob that starts beyond its wall spoils the lines that are searched before its own.
        """
        found, lines = yield from self._pass(config, WIDE)
        opening = lines
        for _ in range(MOST_PASSES - 1):
            moved = yield from self._escape(found, lines[-1] if lines else None)
            earlier = lines
            (found, lines) = yield from self._pass(moved, NEAR)
            if not lines:
                return found
            before = earlier[-1]
            line = lines[-1]
            # If other knobs inflated the untrained score, the jumps were judged on a wrong scale.
            rescaled = line.learned < WALL * before.learned
            if not (rescaled or line.is_far_ahead_of(before.least)):
                break
        if self._strayed(config, found, unwalled=True):
            return (yield from self._better_region(config, opening[0], found))
        if opening[0].least < min(line.least for line in lines) and self._strayed(config, found):
            name = next(iter(self._lattices))
            config = {**config, name: self._lattices[name].value(self._place(name, opening[0]))}
            return (yield from self.walls_about(config))
        return found

    def walls_about(self, config: Config) -> Search[Found]:
        """The walls about a configuration that is thought to be good, which stays as it is."""
        found, _ = yield from self._pass(config, NEAR, moves=False)
        return found

    def _better_region(self, start: Config, opening: Line, found: Found) -> Search[Found]:
        """The place found or the start, whichever is better at its own best step size.

        A knob that enlarges the steps looks useful wherever the best step size lies between two
        decades. So the two are compared at thirds of a decade, and on the other tuning seeds,
        since the place found has the luck of the first.
        """
        name, steps = next(iter(self._lattices.items()))

        def retuned(config: Config, origin: float) -> Search[Trial]:
            def request(step: int) -> Request:
                return Request({**config, name: steps.value(origin + step / 3)}, "noise")

            return climb(request, JUMP, self._higher_is_better, first_seed=1)

        away, home = yield from together(
            [retuned(found.config, steps.place(found.config[name])), retuned(start, opening.choice)]
        )
        if best_trial([away, home], self._higher_is_better) is home:
            return (yield from self.walls_about(home.config))
        return found

    def _strayed(self, start: Config, found: Found, unwalled: bool = False) -> bool:
        """Whether a knob went far out on a side with no wall, where it may only have saturated.

        Such a knob can look useful because it makes up for a step size that was backed off. If the
        search then ends worse than it began, it goes back. With `unwalled`, only a knob that has
        no wall on either side counts.
        """
        for name in list(self._lattices)[1:]:
            decades = math.log10(found.config[name] / start[name])  # type: ignore[operator]
            low, high, *_ = found.walls[name]
            ahead, behind = (high, low) if decades > 0 else (low, high)
            if abs(decades) >= FAR and ahead is None and not (unwalled and behind):
                return True
        return False

    def recheck(self, earlier: Found, own: Config) -> Search[tuple[Found, bool]]:
        """The walls about an earlier configuration, and whether they are where they were.

        If any is not, the search is made afresh. The earlier place may now be further off than any
        start that a user would give, so it begins at the best of `own` and the places seen.
        """
        if not earlier.walls.keys() >= self._axes.keys():
            return (yield from self.settle(earlier.config)), False
        found, lines = yield from self._pass(earlier.config, NEAR, moves=False)
        pairs = ((now, earlier.walls[name]) for name, now in found.walls.items())
        if all(_near(now.low, then.low) and _near(now.high, then.high) for now, then in pairs):
            return found, True
        seen = [
            {**earlier.config, name: lattice.value(line.best)}
            for (name, lattice), line in zip(self._lattices.items(), lines, strict=True)
        ]
        trials = yield [Request(config, "walls") for config in (own, *seen)]
        return (yield from self.settle(best_trial(trials, self._higher_is_better).config)), False

    def _escape(self, found: Found, line: Line | None) -> Search[Config]:
        """The place found, or a better one that jumping along one axis and retuning the step finds.

        A knob that is far too strong drags the step size with it, into a dip that no line along
        one axis leads out of. With a huge decay the best step size barely trains, and with a huge
        epsilon it is huge too. A jump counts if it is far better. It also counts if it is as good
        with a smaller step, and leads away from a wall. With no wall behind it, the knob was not
        too strong, and the jump may only have found a plateau where the knob saturates.
        """
        config = found.config
        if self._first is None or line is None:
            return config
        name = self._first
        steps = self._lattices[self._first]
        origin = round(steps.place(config[name]))

        def retuned(moved: Config) -> Search[Trial]:
            def request(step: int) -> Request:
                return Request({**moved, name: steps.value(origin + step)}, "walls")

            return climb(request, JUMP, self._higher_is_better)

        def counts(trial: Trial, other: str, side: int) -> bool:
            behind = found.walls[other].low if side == UP else found.walls[other].high
            error = self._error(trial)
            smaller = steps.place(trial.config[name]) < origin - 0.5
            landed = Line({0: error}, {0: 0.0}, line.untrained, 0, (0, 0))
            as_good = error < line.least + HARMLESS * line.learned
            return landed.is_far_ahead_of(line.least) or (smaller and as_good and bool(behind))

        jumps = {
            (other, side): lattice.value(round(lattice.place(config[other])) + side * JUMP)
            for other, lattice in self._lattices.items()
            for side in SIDES
            if other != name
        }
        landed = yield from together([retuned({**config, k: to}) for (k, _), to in jumps.items()])
        trials = [trial for trial, jump in zip(landed, jumps, strict=True) if counts(trial, *jump)]
        return best_trial(trials, self._higher_is_better).config if trials else config

    def _pass(
        self, config: Config, scan: Scan, moves: bool = True
    ) -> Search[tuple[Found, list[Line]]]:
        """Search each range in turn. Also gives the lines along the logarithmic ones."""
        walls = {}
        lines = list[Line]()
        for name, axis in self._axes.items():
            untrained = lines[-1].untrained if lines else math.nan
            if isinstance(axis, Linear):
                value, walls[name] = yield from self._linear(config, name, axis, untrained)
            else:
                lattice = self._lattices[name]
                line = yield from self._line(config, name, lattice, scan, untrained)
                lines.append(line)
                value = lattice.value(self._place(name, line))
                walls[name] = _walls_of(line, lattice.value)
            config = {**config, name: value} if moves else config
        return Found(config, walls), lines

    def _place(self, name: str, line: Line) -> float:
        """Where an axis is held while the others are searched."""
        at_the_edge = name == self._first and line.wall(UP) == line.choice + 1
        return line.choice - BACK_OFF * (at_the_edge and len(self._lattices) > 1)

    def _linear(
        self, config: Config, name: str, axis: Linear, untrained: float
    ) -> Search[tuple[float, Walls]]:
        """The best of five values, since the ends are the user's limits."""
        values = axis.start()
        trials = yield [Request({**config, name: value}, "walls") for value in values]
        errors = dict(enumerate(map(self._error, trials)))
        losses = {k: rank(trial, self._higher_is_better)[-1] for k, trial in enumerate(trials)}
        untrained = errors[0] if step_size_in([name]) else untrained
        line = Line(errors, losses, untrained, len(values) // 2, (0, len(values) - 1))
        return values[line.best], _walls_of(line, values.__getitem__)

    def _line(
        self, config: Config, name: str, lattice: _Lattice, scan: Scan, untrained: float
    ) -> Search[Line]:
        """Search one axis. The first finds the `untrained` error, which the others are given."""
        first = name == self._first
        (low, high) = lattice.ends
        origin = round(lattice.place(config[name]))
        steps = scan.step_size if first else scan.other
        places = sorted({min(max(origin + step, low), high) for step in steps})
        errors = dict[int, float]()
        losses = dict[int, float]()
        noisy = -math.inf
        while places:
            trials = yield [Request({**config, name: lattice.value(k)}, "walls") for k in places]
            for place, trial in zip(places, trials, strict=True):
                errors[place] = self._error(trial)
                losses[place] = rank(trial, self._higher_is_better)[-1]
            if first:
                finite = [errors[k] for k in sorted(errors) if errors[k] < math.inf]
                if finite and not self._is_step_size and noisy == -math.inf:
                    best = min(errors, key=lambda k: (errors[k], losses[k]))
                    spread = yield from self._spread({**config, name: lattice.value(best)})
                    noisy = errors[best] + NOISE * spread / WALL
                untrained = max([*finite[:1], noisy])
            line = Line(dict(errors), dict(losses), untrained, origin, (low, high))
            places = line.missing()
        return line

    def _spread(self, config: Config) -> Search[float]:
        """The standard deviation of one configuration's score over the tuning seeds."""
        (trial,) = yield [Request(config, "noise")]
        return statistics.pstdev(filter(math.isfinite, trial.scores))

    def _error(self, trial: Trial) -> float:
        failed, error, _ = rank(trial, self._higher_is_better)
        return math.inf if failed else error


def _walls_of(line: Line, value: Callable[[int], float]) -> Walls:
    low, high = (None if k is None else value(k) for k in map(line.wall, SIDES))
    return Walls(low, high, (value(min(line.errors)), value(max(line.errors))), line.idle)


def _near(a: object, b: object) -> bool:
    """Whether two values are as close as neighbours on a lattice can be, or both are None."""
    if isinstance(a, float) and isinstance(b, float):
        return abs(math.log10(a / b)) < 1.01
    return a is b

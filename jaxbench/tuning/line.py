"""Reading a line of scores along one logarithmic axis: its walls, its best place, what is missing.

A wall is where the score becomes plainly worse. Walls belong to the method and not to where its
search began, so two searches that find them end in the same place. Every comparison here is
between differences of scores, so neither the metric's zero nor its unit matters.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping

WALL = 0.2501
"""A wall lies this share of the way from a line's best score to the untrained one. It is just over
a quarter, so that rounding does not decide for an accuracy that lies at exactly a quarter."""

HARMLESS = 0.0501
"""A score within this share of the same way is about as good as the best."""

IDLE = 1e-4
"""A knob did nothing if no value moved the score by this share of the same way."""

REACH = 6
FAR_REACH = 12
"""How many decades a line goes on to look for its second wall, and for its first."""

STRIDE = 3
"""The decades between runs while a line looks for a wall."""

DOWN, UP = SIDES = (-1, 1)


@dataclasses.dataclass(frozen=True)
class Line:
    """The runs along one axis, with all other knobs held still. Places are whole decades.

    Attributes:
        errors: Each place's score, signed so that lower is better. A failed run's is infinite.
        losses: Each place's validation loss, which breaks ties.
        untrained: The error of a model that has learned nothing.
        origin: Where the search of this line began.
        ends: The lowest and the highest place that the axis's bounds allow.
    """

    errors: Mapping[int, float]
    losses: Mapping[int, float]
    untrained: float
    origin: int
    ends: tuple[int, int]

    @functools.cached_property
    def best(self) -> int:
        """The place with the best score, and of equals the nearest to the origin."""
        return min(
            self.errors, key=lambda k: (self.errors[k], self.losses[k], abs(k - self.origin), k)
        )

    @property
    def learned(self) -> float:
        """How much better the best score is than the untrained one; zero if it is not."""
        gain = self.untrained - self.errors[self.best]
        return gain if 0 < gain < math.inf else 0.0

    @property
    def least(self) -> float:
        """The best place's error."""
        return self.errors[self.best]

    def is_far_ahead_of(self, error: float) -> bool:
        """Whether `error` would be a wall on this line."""
        return error - self.least >= WALL * self.learned > 0

    def _excess(self, place: int) -> float:
        return self.errors[place] - self.errors[self.best]

    def _outward(self, side: int) -> list[int]:
        """The places on one side of the best, the nearest first."""
        return [k for k in sorted(self.errors)[::side] if side * (k - self.best) > 0]

    def wall(self, side: int) -> int | None:
        """The nearest wall on one side of the best. Until something learns, only failures count."""
        most = WALL * self.learned or math.inf
        outward = self._outward(side) if math.isfinite(self.errors[self.best]) else []
        return next((k for k in outward if self._excess(k) >= most), None)

    @property
    def idle(self) -> bool:
        """Whether every value gave the same score, although the model learned."""
        return max(map(self._excess, self.errors)) < IDLE * self.learned

    @functools.cached_property
    def _harmless(self) -> list[int]:
        """The places between the walls that are about as good as the best, in order.

        A line that never gets far from its best is measured against its own worst score.
        """
        low = self.wall(DOWN)
        high = self.wall(UP)
        most = HARMLESS * min(self.learned, max(map(self._excess, self.errors)))
        inside = (k for k in self.errors if (low is None or low < k) and (high is None or k < high))
        return sorted(k for k in inside if k == self.best or self._excess(k) < most)

    @property
    def _flat_side(self) -> int | None:
        """The side on which the line stays harmless to its end, if only one does."""
        ends = {DOWN: min(self.errors), UP: max(self.errors)}
        flat = [side for side, end in ends.items() if end in self._harmless]
        return flat[0] if len(flat) == 1 else None

    @property
    def choice(self) -> int:
        """Where to tune on from: the best place, unless the line is flat towards one end.

        A knob such as a decay does nothing over most of its range, and noise decides where its
        best score falls. Its useful values lie just short of where it begins to hurt.
        """
        side = self._flat_side
        return self.best if side is None else self._harmless[-1 if side == DOWN else 0]

    def missing(self) -> list[int]:
        """The places to try next; none once the walls and the choice are known to a decade."""
        walls = {side: self.wall(side) for side in SIDES}
        wanted = set()
        if math.isfinite(self.errors[self.best]):
            wanted = {self.choice + side for side in SIDES if side != self._flat_side}
        for side, wall in walls.items():
            last = [self.best, *self._outward(side)][-1]
            if wall is not None:
                wanted.add(wall - side)
            elif self._looks_further(side, last, walls[-side] is not None):
                wanted.add(last + side * STRIDE)
        inside = {min(max(place, self.ends[0]), self.ends[1]) for place in wanted}
        return sorted(inside - self.errors.keys())

    def _looks_further(self, side: int, last: int, walled: bool) -> bool:
        if walled and self.learned:
            return side * (last - self.choice) < REACH
        return side * (last - self.origin) < FAR_REACH

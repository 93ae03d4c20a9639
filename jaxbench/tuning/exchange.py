"""A last try at where the other arms settled.

A search on one seed can settle in the worse of two good regions, and its start decides which. An
arm would then lose to its own copy.
"""

from collections.abc import Sequence

from jaxbench.spec.space import Config, Linear, Space, ranges, step_size_of
from jaxbench.tuning.place import RoughPlace, rough_place
from jaxbench.tuning.search import Request, Search

APART = 1.5
"""Two places are far apart if a knob differs by more decades than this."""

ALIKE = 0.25
"""An arm is like another if, with its values, this share of the gap in their scores is left."""


def _far_apart(space: Space, a: Config, b: Config) -> bool:
    """The step size does not count, since each optimizer has a scale of its own."""
    return any(
        abs(axis.position(a[name]) - axis.position(b[name])) > APART  # type: ignore[arg-type]
        for name, axis in ranges(space).items()
        if not isinstance(axis, Linear) and name != step_size_of(space)
    )


def visit(
    space: Space, home: RoughPlace, rivals: Sequence[tuple[Space, RoughPlace]], root: int
) -> Search[RoughPlace]:
    """The arm's own place, or a rival's if it does better there.

    Knobs of one name can have unlike scales, and a better score on one seed is often luck. So an
    arm moves only if it behaves there as the rival does, or does notably better on two seeds.
    """
    visited = [home.best.config]
    for their_space, theirs in rivals:
        config = dict(home.best.config) | {
            name: axis.clip(theirs.best.config[name])  # type: ignore[arg-type]
            for name, axis in ranges(space).items()
            if type(their_space.get(name)) is type(axis)
        }
        if not all(_far_apart(space, config, known) for known in visited):
            continue
        visited.append(config)
        (there,) = yield [Request(config, "noise")]
        error = home.best.score.error
        their_error = theirs.best.score.error
        moves = there.error < error and abs(there.error - their_error) < ALIKE * (
            error - their_error
        )
        if not moves and there.error < error - home.valley.notable:
            here, there = yield [Request(one, "noise", 1) for one in (home.best.config, config)]
            moves = there.error < here.error - home.valley.notable
        if moves:
            return (yield from rough_place(space, config, root))
    return home

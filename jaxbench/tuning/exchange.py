"""Letting each arm try the places where the other arms were located.

A search on one seed can settle in the worse of two good regions, and its start decides which. An
arm would then lose to its own copy. Two copies that compare both places on the same seeds choose
the same one.
"""

import math
from collections.abc import Mapping, Sequence

from jaxbench.spec.runs import badness
from jaxbench.spec.space import Config, Log, Space, ranges, step_size_of
from jaxbench.tuning.search import Request, Search, Trial, best_trial
from jaxbench.tuning.trials import OTHER_DECADES
from jaxbench.tuning.walls import Finder, Found

ALIKE = 0.25
"""An arm is like another if, with its values, this share of the gap in their scores is left."""


def _far_apart(space: Space, a: Config, b: Config) -> bool:
    """Whether a knob of one lies outside the window that a seed would try about the other.

    The step size does not count, since each optimizer has a scale of its own.
    """
    return any(
        abs(math.log10(a[name] / b[name])) > OTHER_DECADES / 2  # type: ignore[operator]
        for name, axis in space.items()
        if isinstance(axis, Log) and name != step_size_of(space)
    )


def visit(arm: int, spaces: Sequence[Space], places: Sequence[Found]) -> Search[dict[int, Trial]]:
    """An arm's trials with each arm's values of its knobs, by that arm's number.

    A place near one that is tried already is left out. If only its own remains, none is trained.
    """
    space = spaces[arm]
    configs = {arm: places[arm].config}
    for other, place in enumerate(places):
        config = dict(configs[arm]) | {
            name: axis.clip(place.config[name])  # type: ignore[arg-type]
            for name, axis in ranges(space).items()
            if type(spaces[other].get(name)) is type(axis)
        }
        if other != arm and all(_far_apart(space, config, known) for known in configs.values()):
            configs[other] = config
    if len(configs) == 1:
        return {}
    trials = yield [Request(config, "noise") for config in configs.values()]
    return dict(zip(configs, trials, strict=True))


def _is_convincing(there: Trial, home: Trial, theirs: Trial | None, higher_is_better: bool) -> bool:
    """Whether an arm wins there on every seed, or behaves there as the other arm does.

    Knobs of one name can have unlike scales, and a better mean on so few seeds is often luck.
    """
    return all(
        badness([new], higher_is_better) < badness([old], higher_is_better)
        for new, old in zip(there.scores, home.scores, strict=True)
    ) or (
        theirs is not None
        and math.dist(there.scores, theirs.scores) < ALIKE * math.dist(home.scores, theirs.scores)
    )


def best_place(
    arm: int,
    space: Space,
    own: Found,
    visits: Sequence[Mapping[int, Trial]],
    root: int,
    higher_is_better: bool,
) -> Search[Found]:
    """The arm's own place, or a better one that it visited, with the walls about it."""
    if (home := visits[arm].get(arm)) is None:
        return own
    convincing = [
        there
        for other, there in visits[arm].items()
        if _is_convincing(there, home, visits[other].get(other), higher_is_better)
    ]
    if (best := best_trial([home, *convincing], higher_is_better)) is home:
        return own
    if step_size := step_size_of(space):
        # The step size may be all that was better there. The other knobs then stay.
        stepped = yield [Request({**own.config, step_size: best.config[step_size]}, "noise")]
        best = best_trial([best, *stepped], higher_is_better)
    return (yield from Finder(space, root, higher_is_better).walls_about(best.config))

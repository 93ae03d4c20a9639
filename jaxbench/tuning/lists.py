"""Choosing among listed values, each at the step size that suits it."""

from collections.abc import Sequence

from jaxbench.spec.space import STEP, Config, Log, Space, ranges, step_size_in
from jaxbench.tuning import search
from jaxbench.tuning.search import Request, Search, Trial

_MOST_STEPS = 12
"""How far one listed value's step size may lie from another's, in half decades."""


def choose(space: Space, config: Config, higher_is_better: bool) -> Search[Config]:
    """The best combination of the lists' values, with the ranges about those of `config`.

    A small grid is tried whole. A larger one is searched a list at a time, until none changes.
    """
    lists = {name: axis for name, axis in space.items() if isinstance(axis, tuple)}
    if ranges(space) and all(len(values) == 1 for values in lists.values()):
        return config

    def best_of(changes: Sequence[Config], about: Config) -> Search[Trial]:
        climbs = [_climb(space, {**about, **change}, higher_is_better) for change in changes]
        return search.best_trial((yield from search.together(climbs)), higher_is_better)

    if whole := search.grid(lists, search.FULL_GRID):
        return (yield from best_of(whole, config)).config
    best = yield from best_of([{}], config)
    before = None
    while best is not before:
        before = best
        for name, values in lists.items():
            rival = yield from best_of([{name: value} for value in values], best.config)
            best = search.best_trial([best, rival], higher_is_better)
    return best.config


def _climb(space: Space, config: Config, higher_is_better: bool) -> Search[Trial]:
    """The best trial of these listed values, along the step size or else the first range."""
    axes = ranges(space)
    name = step_size_in(axes) or next(iter(axes), None)
    if name is None:
        return (yield [Request(config, "lists")])[0]
    axis = axes[name]
    origin = float(axis.position(config[name]))  # type: ignore[arg-type]
    spacing = STEP if isinstance(axis, Log) else (axis.high - axis.low) / 4

    def request(step: int) -> Request:
        value = axis.clip(float(axis.value(origin + spacing * step)))
        return Request({**config, name: value}, "lists")

    return (yield from search.climb(request, _MOST_STEPS, higher_is_better))

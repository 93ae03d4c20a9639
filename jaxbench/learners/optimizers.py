"""Optimizers by name, for races: any in optax whose only required argument is a step size."""

import inspect
from collections.abc import Callable
from typing import Any

import optax

from jaxbench.spec.errors import unknown
from jaxbench.spec.experiment import Arm
from jaxbench.spec.space import log


def _momentum(learning_rate: float) -> Any:
    return optax.sgd(learning_rate, momentum=0.9)


def _sam(learning_rate: float) -> Any:
    ascent = optax.chain(optax.contrib.normalize(), optax.sgd(0.05))
    return optax.contrib.sam(optax.adam(learning_rate), ascent, opaque_mode=True)


def _lookahead(learning_rate: float) -> Any:
    return optax.lookahead(optax.adam(learning_rate), sync_period=5, slow_step_size=0.5)


_RECIPES: dict[str, Callable[..., Any]] = {
    "momentum": _momentum,
    "sam": _sam,
    "lookahead": _lookahead,
    "schedule_free": optax.contrib.schedule_free_adamw,
}


def _is_optimizer(name: str, function: Any) -> bool:
    if name.startswith(("_", "scale")) or not inspect.isfunction(function):
        return False
    parameters = list(inspect.signature(function).parameters.values())
    return (
        bool(parameters)
        and parameters[0].name in ("learning_rate", "max_learning_rate")
        and all(parameter.default is not parameter.empty for parameter in parameters[1:])
    )


def available() -> dict[str, Callable[..., Any]]:
    """Every optimizer that has a name."""
    offered = vars(optax.contrib) | vars(optax)
    found = {name: function for name, function in offered.items() if _is_optimizer(name, function)}
    return dict(sorted((found | _RECIPES).items()))


def named(name: str) -> Arm:
    """The arm that tunes the step size of the optimizer `name`, and leaves the rest as is."""
    functions, key = available(), name.lower().replace("-", "_")
    if key not in functions:
        raise unknown("optimizer", name, functions)
    step_size = next(iter(inspect.signature(functions[key]).parameters.values()))
    # Where the step size is a multiplier or a cap, it defaults to 1 or to a line search.
    relative = step_size.default in (1.0, None)
    space = {step_size.name: log(0.3, 3.0)} if relative else None
    return Arm(functions[key], space, name=key)

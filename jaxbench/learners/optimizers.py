"""Optimizers by name, for races: any in optax whose only required argument is a step size."""

import inspect
from collections.abc import Callable
from typing import Any

import optax

from jaxbench.learners.muon import muon as muon
from jaxbench.spec.errors import unknown
from jaxbench.spec.experiment import Arm
from jaxbench.spec.knobs import parameters_of
from jaxbench.spec.space import Axis, linear, log


def _momentum(learning_rate: float, momentum: float = 0.9) -> Any:
    return optax.sgd(learning_rate, momentum=momentum)


def _normalised(grads: Any, params: Any) -> Any:
    """As optax's `normalize`, which gives NaN once a model fits its batch exactly."""
    return optax.tree.scale(1 / (optax.tree.norm(grads) + 1e-12), grads)


def _with_sam(inner: Any) -> Any:
    ascent = optax.chain(optax.stateless(_normalised), optax.sgd(0.05))
    return optax.contrib.sam(inner, ascent, opaque_mode=True)


def _with_lookahead(inner: Any) -> Any:
    return optax.lookahead(inner, sync_period=5, slow_step_size=0.5)


def _sam(learning_rate: float) -> Any:
    return _with_sam(optax.adam(learning_rate))


def _lookahead(learning_rate: float) -> Any:
    return _with_lookahead(optax.adam(learning_rate))


WRAPPERS: dict[object, Callable[[optax.GradientTransformation], optax.GradientTransformation]] = {
    _sam: _with_sam,
    _lookahead: _with_lookahead,
}
"""The optimizers that go round another."""

_RECIPES: dict[str, Callable[..., Any]] = {
    "momentum": _momentum,
    "muon": muon,
    "optax_muon": optax.contrib.muon,
    "sam": _sam,
    "lookahead": _lookahead,
    "schedule_free": optax.contrib.schedule_free_adamw,
}


_SECOND_KNOBS: dict[str, Axis] = {"weight_decay": log(1e-2, 1.0), "momentum": linear(0.0, 0.99)}
"""The first of these that an optimizer has."""


def _is_optimizer(name: str, function: object) -> bool:
    if name.startswith(("_", "scale")) or inspect.isclass(function) or not callable(function):
        return False
    parameters = list(parameters_of(function).values())
    return (
        bool(parameters)
        and parameters[0].name in ("learning_rate", "max_learning_rate")
        and all(parameter.default is not parameter.empty for parameter in parameters[1:])
    )


def available() -> dict[str, Callable[..., Any]]:
    """Every optimizer that has a name."""
    offered = vars(optax.contrib) | vars(optax)
    of_optax = {
        name: function for name, function in offered.items() if _is_optimizer(name, function)
    }
    return dict(sorted((of_optax | _RECIPES).items()))


def as_source(name: str) -> tuple[str, str]:
    """What a file that imports optax needs for this optimizer: definitions, and its function."""
    function = available()[name]
    if function is muon:
        return "", "jb.muon"
    if function.__module__ != __name__:
        module = "optax" if getattr(optax, name, None) is function else "optax.contrib"
        return "", f"{module}.{function.__name__ if name in _RECIPES else name}"
    helpers: list[Callable[..., Any]] = [_normalised] if function is _sam else []
    helpers += [WRAPPERS[function]] if function in WRAPPERS else []
    parts = map(inspect.getsource, [*helpers, function])
    return "\n\n".join(["from typing import Any\n", *parts, ""]), function.__name__


def named(name: str, second_knob: bool = False) -> Arm:
    """The arm that tunes the optimizer's step size, and if asked its usual second knob."""
    functions = available()
    key = name.lower().replace("-", "_")
    if key not in functions:
        raise unknown("optimizer", name, functions)
    parameters = parameters_of(functions[key])
    step_size = next(iter(parameters.values()))
    # Where the step size is a multiplier or a cap, it defaults to 1 or to a line search.
    relative = step_size.default in (1.0, None)
    space: dict[str, Axis] = {step_size.name: log(0.3, 3.0) if relative else log(1e-3, 1e-2)}
    second = next((knob for knob in _SECOND_KNOBS if knob in parameters), None)
    if second_knob and second:
        space[second] = _SECOND_KNOBS[second]
    return Arm(functions[key], space, name=key)

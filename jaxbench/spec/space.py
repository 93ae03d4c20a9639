"""Hyperparameter spaces: logarithmic axes that extend themselves, and plain lists."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from jaxbench.spec.errors import InputError

Value: TypeAlias = float | int | str | bool | tuple[Any, ...] | None
Config: TypeAlias = Mapping[str, Value]

STEP = 0.5
"""The spacing of a logarithmic axis, in decades."""

_FLOAT32_RANGE = (1e-30, 1e30)


@dataclasses.dataclass(frozen=True)
class Log:
    """A positive float searched on a logarithmic scale. Made by `log`."""

    low: float
    high: float
    bounds: tuple[float, float]

    def start(self) -> tuple[float, ...]:
        """The first values to try: both ends, and about half a decade between neighbours."""
        count = 1 + max(1, round(math.log10(self.high / self.low) / STEP))
        return tuple(self.clip(x) for x in np.geomspace(self.low, self.high, count))

    def clip(self, value: float) -> float:
        """`value` within the bounds, to six digits so that equal points compare equal."""
        return min(max(float(f"{value:.6g}"), self.bounds[0]), self.bounds[1])


Axis: TypeAlias = Log | tuple[Value, ...]
Space: TypeAlias = Mapping[str, Axis]


def log(
    low: float, high: float, *, bounds: tuple[float | None, float | None] = (None, None)
) -> Log:
    """An axis that starts on [low, high] and grows while one of its edges wins.

    Args:
        low: The smallest starting value.
        high: The largest starting value.
        bounds: Limits that no trial may pass, such as `(None, 0.999)` for a momentum.
    """
    if not (is_number(low) and is_number(high) and 0 < low < high < math.inf):
        raise InputError(
            f"jb.log needs 0 < low < high, not ({low!r}, {high!r}). "
            "For zero, negative or fixed values use a list, such as [0.0, 0.1]."
        )
    if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise InputError(f"bounds must be a pair such as (None, 1.0), not {bounds!r}.")
    least = max(bounds[0] or 0.0, _FLOAT32_RANGE[0])
    most = min(math.inf if bounds[1] is None else bounds[1], _FLOAT32_RANGE[1])
    if not least <= low < high <= most:
        raise InputError(f"jb.log({low}, {high}) must start within its bounds ({least}, {most}).")
    return Log(float(low), float(high), (float(least), float(most)))


def is_number(value: object) -> TypeGuard[float]:
    """Whether `value` is a real number and not a flag."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def plain_value(name: str, value: Any) -> Value:
    """`value` as a hashable Python value that a JSON report can hold."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(plain_value(name, item) for item in value)
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"Hyperparameter {name!r} has the value {value}. Use finite numbers.")
    if value is None or isinstance(value, float | int | str):
        return value
    raise InputError(
        f"Hyperparameter {name!r} has a value of type {type(value).__name__}. Use numbers, "
        "strings, flags or tuples, and look up anything else by name inside your function."
    )


def with_floats(values: Sequence[Value]) -> list[Value]:
    """One knob's values, with its integers as floats if it has any float."""
    if not any(isinstance(value, float) for value in values):
        return list(values)
    return [float(value) if is_number(value) else value for value in values]  # type: ignore[arg-type]


def _axis(name: str, given: Any) -> Axis:
    if isinstance(given, Log):
        return given
    values = plain_value(name, list(given) if isinstance(given, range) else given)
    if not isinstance(values, tuple):
        values = (values,)
    if not values:
        raise InputError(f"The space for {name!r} is empty. List at least one value or use jb.log.")
    return tuple(dict.fromkeys(with_floats(values)))


def as_space(given: Mapping[str, Any]) -> dict[str, Axis]:
    """Check a user's space. Duplicates go, and integers listed among floats become floats."""
    if not isinstance(given, Mapping) or not given:
        raise InputError(
            f"The space is {'empty' if not given else 'not a dict'}. Write one such as "
            "{'lr': jb.log(1e-3, 1e-2)}, or leave space= out to tune the first parameter."
        )
    return {name: _axis(name, axis) for name, axis in given.items()}


def log_axes(space: Space) -> dict[str, Log]:
    """The logarithmic axes of `space`, in order. The first is the step size."""
    return {name: axis for name, axis in space.items() if isinstance(axis, Log)}


def step_size_in(names: Iterable[str]) -> str | None:
    """The first of `names` that customarily means a step size."""
    return next((name for name in names if name in ("lr", "learning_rate", "step_size")), None)


def config_key(
    config: Mapping[str, object], without: str | None = None
) -> tuple[tuple[str, str], ...]:
    """A hashable identity for `config`, optionally ignoring one knob."""
    return tuple(sorted((name, repr(value)) for name, value in config.items() if name != without))


def describe(config: Mapping[str, object]) -> str:
    """`config` as short text, such as `lr=0.0316, depth=2`."""
    parts = [f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in config.items()]
    return ", ".join(parts) or "no knobs"

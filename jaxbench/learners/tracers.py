"""Passing a float knob as a tracer, so that one program serves all its values."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax

from jaxbench.spec.space import Config, is_number

Operand: TypeAlias = Any
"""What a traced knob is combined with, and what comes of it: a number, an array or a `Positive`."""

Operator: TypeAlias = Callable[[Operand, Operand], Operand]


class Modes(NamedTuple):
    """The float knobs that an arm's code inspects in Python, so that a bare tracer will not do.

    Attributes:
        positive: Only compared with zero. These are traced as `Positive`.
        static: Inspected otherwise. Each value needs its own program.
    """

    positive: frozenset[str] = frozenset()
    static: frozenset[str] = frozenset()


def _bare(value: Operand) -> Operand:
    return value.tracer if isinstance(value, Positive) else value


def _is_positive(value: object) -> bool:
    return isinstance(value, Positive) or (is_number(value) and value > 0)


def _arithmetic(op: Operator, stays_positive: bool = True) -> tuple[Operator, Operator]:
    def apply(a: Operand, b: Operand) -> Operand:
        result = op(_bare(a), _bare(b))
        return (
            Positive(result) if stays_positive and _is_positive(a) and _is_positive(b) else result
        )

    return apply, lambda a, b: apply(b, a)


def _comparison(op: Operator) -> Operator:
    def compare(value: "Positive", other: Operand) -> Operand:
        known = isinstance(other, int | float) and other <= 0
        return op(1, 0) if known else op(value.tracer, _bare(other))

    return compare


class Positive:
    """A traced number that can tell Python it is above zero.

    Code such as `optax.warmup_cosine_decay_schedule` asks `if peak == 0.0` and then only does
    arithmetic. Answering that one question saves compiling a program for every step size. Sums,
    products, ratios and powers of positive numbers can answer it too.
    """

    __array_ufunc__ = None  # NumPy scalars then defer to the reflected operators below.

    def __init__(self, tracer: jax.Array) -> None:
        self.tracer = tracer

    def __bool__(self) -> bool:
        return True

    def __jax_array__(self) -> jax.Array:
        return self.tracer

    def __neg__(self) -> jax.Array:
        return -self.tracer

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub, stays_positive=False)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)


def discover_modes(config: Config, traces: Callable[[Modes], bool]) -> Modes:
    """Try each float knob alone, to find the most general way in which it can be passed."""
    floats = frozenset(name for name, value in config.items() if isinstance(value, float))
    positive = set[str]()
    static = set[str]()
    for name in sorted(floats):
        others = floats - {name}
        if not traces(Modes(static=others)):
            works = traces(Modes(positive=frozenset([name]), static=others))
            (positive if works else static).add(name)
    modes = Modes(frozenset(positive), frozenset(static))
    return modes if traces(modes) else Modes(static=floats)

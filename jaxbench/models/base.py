"""The calling convention that linen, NNX and plain models are adapted to."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax


class Weights(NamedTuple):
    """A model's trained `params`, and the `state` that is not trained, such as batch statistics."""

    params: Any
    state: Any


class Forward(NamedTuple):
    """What one pass through a model gives."""

    outputs: jax.Array
    state: Any
    activations: Any


class Model(NamedTuple):
    """`init(key, x)` and `apply(weights, key, x, train)`, both pure."""

    init: Callable[[jax.Array, jax.Array], Weights]
    apply: Callable[[Weights, jax.Array, jax.Array, bool], Forward]


def mode_flags(names: Iterable[str], train: bool) -> dict[str, bool]:
    """Values for those of `names` that customarily switch between training and evaluation."""
    flags = {
        **dict.fromkeys(("train", "training", "is_training"), train),
        **dict.fromkeys(("deterministic", "use_running_average"), not train),
    }
    return {name: flags[name] for name in names if name in flags}

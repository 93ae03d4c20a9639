"""A pair of plain functions as a `Model`."""

from collections.abc import Callable, Collection

import jax

from jaxbench.models.base import Forward, Model, Tree, Weights, mode_flags
from jaxbench.spec.knobs import parameters_of


def adapt(init_fn: Callable[..., Tree], apply_fn: Callable[..., Tree]) -> Model:
    """Adapt either of two forms, told apart by whether `apply_fn` has five parameters.

    Stateless: `init(key[, x]) -> params` and `apply(params, x[, key][, train]) -> y`.
    Stateful: `init(key, x) -> (params, state)` and
    `apply(params, state, key, x, train) -> (y, state)`.
    """
    names = parameters_of(apply_fn)
    stateful = len(names) == 5

    def init(key: jax.Array, x: Tree) -> Weights:
        made = init_fn(key) if len(parameters_of(init_fn)) == 1 else init_fn(key, x)
        return Weights(*made) if stateful else Weights(made, {})

    def apply(
        weights: Weights, key: jax.Array, x: Tree, train: bool, frozen: Collection[str] = ()
    ) -> Forward:
        if stateful:
            outputs, state = apply_fn(*weights, key, x, train)
            return Forward(outputs, state, {})
        keys = {name: key for name in names if name in ("key", "rng")}
        return Forward(apply_fn(weights.params, x, **keys, **mode_flags(names, train)), {}, {})

    return Model(init, apply)

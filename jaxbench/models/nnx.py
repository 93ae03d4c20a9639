"""Flax NNX constructors as a `Model`. Imported only for them, as some flax releases fail to."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from jaxbench.models.base import Forward, Model, Weights, mode_flags
from jaxbench.spec.errors import InputError
from jaxbench.spec.knobs import parameters_of


def adapt(construct: Callable[..., Any]) -> Model:
    """`construct(rngs=...)` builds the module. Its params are nested dicts of arrays."""

    def build(key: jax.Array) -> nnx.Module:
        module = construct(rngs=nnx.Rngs(key))
        if not isinstance(module, nnx.Module):
            raise InputError("A model function that takes `rngs` must return an nnx.Module.")
        return module

    def weights_of(module: nnx.Module) -> Weights:
        params, _, state = nnx.state(module, nnx.Param, nnx.RngState, ...)
        return Weights(nnx.to_pure_dict(params), nnx.to_pure_dict(state))

    def apply(weights: Weights, key: jax.Array, x: jax.Array, train: bool) -> Forward:
        # Building anew seeds dropout from this step's key. XLA discards the unused initialisation.
        module = build(key)
        nnx.update(module, weights.params, weights.state)
        (module.train if train else module.eval)()
        names = parameters_of(module.__call__)  # type: ignore[operator]
        arguments: dict[str, Any] = mode_flags(names, train)
        if "rngs" in names:
            arguments["rngs"] = nnx.Rngs(jax.random.fold_in(key, 2**31 - 1))
        outputs = module(x, **arguments)  # type: ignore[operator]
        activations = nnx.to_pure_dict(nnx.pop(module, nnx.Intermediate))
        return Forward(outputs, weights_of(module).state, activations)

    return Model(lambda key, x: weights_of(build(key)), apply)

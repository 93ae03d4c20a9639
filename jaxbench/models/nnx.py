"""Flax NNX constructors as a `Model`. Imported only for them, as some flax releases fail to."""

from collections.abc import Callable, Collection

import jax
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxbench.models.base import Forward, Model, Tree, Weights, mode_flags, spread, state_path
from jaxbench.spec.errors import mistake
from jaxbench.spec.knobs import parameters_of


def adapt(construct: Callable[..., object]) -> Model:
    """`construct(rngs=...)` builds the module. Its params are nested dicts of arrays."""

    def build(key: jax.Array) -> nnx.Module:
        module = construct(rngs=nnx.Rngs(key))
        if not isinstance(module, nnx.Module):
            expected = "One that takes `rngs` must return an nnx.Module."
            raise mistake("model function", construct, f"a {type(module).__name__}", expected)
        return module

    def init(key: jax.Array, x: Tree) -> Weights:
        params, _, state = nnx.state(build(key), nnx.Param, nnx.RngState, ...)
        return Weights(nnx.to_pure_dict(params), nnx.to_pure_dict(state))

    def apply(
        weights: Weights, key: jax.Array, x: Tree, train: bool, frozen: Collection[str] = ()
    ) -> Forward:
        # Building anew seeds dropout from this step's key. XLA discards the unused initialisation.
        module = build(key)
        nnx.update(module, weights.params, weights.state)
        _set_mode(module, train, frozen)
        names = parameters_of(module.__call__)  # type: ignore[operator]
        arguments: dict[str, object] = dict(mode_flags(names, train))
        if "rngs" in names:
            arguments["rngs"] = nnx.Rngs(jax.random.fold_in(key, 2**31 - 1))
        inputs, named = spread(module.__call__, x)  # type: ignore[operator]
        outputs = module(*inputs, **named, **arguments)  # type: ignore[operator]
        rest = nnx.state(module, nnx.Param, nnx.RngState, ...)[2]
        # Whatever the constructor did not make was sown by this call.
        sown = flatten_dict(nnx.to_pure_dict(rest))
        held = flatten_dict(weights.state)
        state = {path: sown.pop(path) for path in held}
        return Forward(outputs, unflatten_dict(state), unflatten_dict(sown))

    return Model(init, apply)


def _set_mode(module: nnx.Module, train: bool, frozen: Collection[str]) -> None:
    """Switch every layer, but for those that the constructor froze or whose state is frozen."""
    held = [
        (layer, flag)
        for path, layer in nnx.iter_graph(module)
        for flag in ("deterministic", "use_running_average")
        if isinstance(layer, nnx.Module)
        and hasattr(layer, flag)
        and (getattr(layer, flag) is True or state_path(*path) in frozen)
    ]
    (module.train if train else module.eval)()
    for layer, flag in held:
        setattr(layer, flag, True)

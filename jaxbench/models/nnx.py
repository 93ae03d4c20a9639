"""Flax NNX constructors as a `Model`. Imported only for them, as some flax releases fail to."""

from collections.abc import Callable, Collection

import jax
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxbench.models import nnx_arrays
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
        module = build(key)
        params, _, rest = nnx.state(module, nnx.Param, nnx.RngState, ...)
        state = flatten_dict(nnx.to_pure_dict(rest))
        if plain := nnx_arrays.held_by(module):
            state |= {place: plain[place] for place in nnx_arrays.drawn(build)}
        return Weights(nnx.to_pure_dict(params), unflatten_dict(state))

    def apply(
        weights: Weights, key: jax.Array, x: Tree, train: bool, frozen: Collection[str] = ()
    ) -> Forward:
        # XLA discards this initialisation. Its key is fixed, so what a closure drew stays as it is.
        module = build(jax.random.key(0))
        held = flatten_dict(weights.state)
        plain = {place: held[place] for place in nnx_arrays.held_by(module) if place in held}
        variables = {place: array for place, array in held.items() if place not in plain}
        nnx.update(module, weights.params, unflatten_dict(variables))
        if plain:
            nnx_arrays.put(module, plain)
        _reseed(module, key)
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
        state = {place: sown.pop(place) for place in variables}
        after = nnx_arrays.held_by(module) if plain else {}
        state |= {place: sown.pop(place, after[place]) for place in plain}
        return Forward(outputs, unflatten_dict(state), unflatten_dict(sown))

    return Model(init, apply)


def _reseed(module: nnx.Module, key: jax.Array) -> None:
    """Give each of the module's random streams, such as a dropout layer's, a key of its own."""
    old, structure = jax.tree.flatten(nnx.state(module, nnx.RngKey))
    new = [jax.random.split(jax.random.fold_in(key, k), one.shape) for k, one in enumerate(old)]
    nnx.update(module, jax.tree.unflatten(structure, new))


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

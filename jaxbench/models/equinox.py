"""Equinox modules as a `Model`. Imported only if the user's code has imported Equinox."""

from collections.abc import Callable, Collection
from typing import Any

import equinox as eqx
import jax

from jaxbench.models.base import Forward, Model, Tree, Weights, mode_flags, spread
from jaxbench.spec.errors import mistake
from jaxbench.spec.knobs import parameters_of


def _holds(kind: type, tree: Tree) -> list[Any]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def adapt(construct: Callable[..., object]) -> Model:
    """`construct(key=...)` builds a module, which is called on one example at a time."""

    def checked(key: jax.Array) -> eqx.Module:
        module = construct(key=key)
        if not isinstance(module, eqx.Module):
            expected = "One that takes `key` must return an Equinox module."
            raise mistake("model function", construct, f"a {type(module).__name__}", expected)
        return module

    build: Any = eqx.nn.make_with_state(checked)  # type: ignore[arg-type]

    def init(key: jax.Array, x: Tree) -> Weights:
        module, state = build(key)
        return Weights(module, jax.tree.leaves(state))

    def apply(
        weights: Weights, key: jax.Array, x: Tree, train: bool, frozen: Collection[str] = ()
    ) -> Forward:
        module = weights.params if train else eqx.nn.inference_mode(weights.params)
        names = parameters_of(module.__call__)
        stateful = "state" in names and bool(
            weights.state or names["state"].default is names["state"].empty
        )
        state = jax.tree.unflatten(jax.tree.structure(build(key)[1]), weights.state)

        def on_example(example: Tree, key: jax.Array) -> tuple[Tree, Tree]:
            inputs, named = spread(module.__call__, example)
            named = {**named, **mode_flags(names, train)}
            if "key" in names:
                named["key"] = key
            if stateful:
                outputs, new = module(*inputs, state=state, **named)
                return outputs, jax.tree.leaves(new)
            return module(*inputs, **named), []

        axis = next((norm.axis_name for norm in _holds(eqx.nn.BatchNorm, module)), "batch")
        keys = jax.random.split(key, len(jax.tree.leaves(x)[0]))
        return Forward(*jax.vmap(on_example, out_axes=(0, None), axis_name=axis)(x, keys), {})

    return Model(init, apply)


def filtered(model: Model, stand_in: Callable[[], Model]) -> Model:
    """`model`, training only the floating-point arrays of any modules among its params.

    Other arrays become state, and what is no array is built again. `stand_in` is the model with
    Python floats for its knobs: it tells a weight from a traced knob in a field.
    """

    def kinds(key: jax.Array, x: Tree) -> list[tuple[bool, bool]]:
        of_leaves: list[tuple[bool, bool]] = []

        def look() -> None:
            leaves = jax.tree.leaves(stand_in().init(key, x).params)
            of_leaves.extend((eqx.is_array(leaf), eqx.is_inexact_array(leaf)) for leaf in leaves)

        jax.eval_shape(look)
        return of_leaves

    def init(key: jax.Array, x: Tree) -> Weights:
        weights = model.init(key, x)
        params, state = weights
        if not _holds(eqx.Module, params):
            return weights
        leaves, structure = jax.tree.flatten(params)
        pairs = list(zip(leaves, kinds(key, x), strict=True))
        trained = [leaf if inexact else None for leaf, (_, inexact) in pairs]
        fixed = [leaf for leaf, (array, inexact) in pairs if array and not inexact]
        return Weights(jax.tree.unflatten(structure, trained), {"fixed": fixed, "layers": state})

    def apply(
        weights: Weights, key: jax.Array, x: Tree, train: bool, frozen: Collection[str] = ()
    ) -> Forward:
        if not _holds(eqx.Module, weights.params):
            return model.apply(weights, key, x, train, frozen)
        # XLA discards this initialisation. Its key is fixed, so what a closure drew stays as it is.
        fresh, structure = jax.tree.flatten(model.init(jax.random.key(0), x).params)
        trained = iter(jax.tree.leaves(weights.params))
        fixed = iter(weights.state["fixed"])
        leaves = [
            next(trained if inexact else fixed) if array else leaf
            for leaf, (array, inexact) in zip(fresh, kinds(key, x), strict=True)
        ]
        whole = Weights(jax.tree.unflatten(structure, leaves), weights.state["layers"])
        forward = model.apply(whole, key, x, train, frozen)
        return forward._replace(state={**weights.state, "layers": forward.state})

    return Model(init, apply)

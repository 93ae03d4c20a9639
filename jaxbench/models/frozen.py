"""A model of which some weights are given, and never trained."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxbench.models.base import Forward, Model, Tree, Weights
from jaxbench.spec.errors import InputError, unknown


def path_name(path: Any) -> str:
    """A leaf's path as text, such as "Dense_0/kernel", whatever containers lead to it."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def by_path(tree: Tree) -> dict[str, Any]:
    """The leaves of `tree`, by the names of their paths."""
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def restored(weights: Weights, frozen: Mapping[str, Any]) -> Weights:
    """`weights` with the frozen arrays back in their places, where it holds None."""
    whole: Weights = jax.tree_util.tree_map_with_path(
        lambda path, leaf: frozen.get(path_name(path)) if leaf is None else leaf,
        weights,
        is_leaf=lambda leaf: leaf is None,
    )
    return whole


def _removed(weights: Weights, frozen: Mapping[str, Any]) -> Weights:
    rest: Weights = jax.tree_util.tree_map_with_path(
        lambda path, leaf: None if path_name(path) in frozen else leaf, weights
    )
    return rest


def with_frozen(model: Model, frozen: Mapping[str, jax.Array]) -> Model:
    """`model`, whose weights hold None in place of each of `frozen`, by its path in `Weights`.

    None is an empty pytree, so a frozen array gets no gradient, optimizer state or checkpoint.
    """

    def init(key: jax.Array, x: Tree) -> Weights:
        own = by_path(weights := model.init(key, x))
        for path, given in frozen.items():
            kind, _, name = path.partition("/")
            if path not in own:
                names = [other.partition("/")[2] for other in own if other.startswith(kind)]
                raise unknown("frozen weight", name, names)
            if given.shape != jnp.shape(own[path]):
                raise InputError(
                    f"The frozen weight {name!r} has shape {given.shape}, but the model's has "
                    f"{jnp.shape(own[path])}. Check the model's sizes, and any transposes."
                )
        return _removed(weights, frozen)

    def apply(weights: Weights, key: jax.Array, x: Tree, train: bool) -> Forward:
        forward = model.apply(restored(weights, frozen), key, x, train)
        return forward._replace(state=_removed(Weights((), forward.state), frozen).state)

    return Model(init, apply)

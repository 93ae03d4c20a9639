"""A model of which some weights are given, and never trained."""

from collections.abc import Collection, Mapping

import jax
import jax.numpy as jnp

from jaxbench.models.base import Forward, Model, Tree, Weights
from jaxbench.spec.counters import Array
from jaxbench.spec.errors import InputError, unknown


def path_name(path: jax.tree_util.KeyPath) -> str:
    """A leaf's path as text, such as "Dense_0/kernel", whatever containers lead to it."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def by_path(tree: Tree) -> dict[str, Array]:
    """The leaves of `tree`, by the names of their paths."""
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def restored(weights: Weights, fixed: Mapping[str, Array]) -> Weights:
    """`weights` with the frozen arrays back in their places, where it holds None."""
    whole: Weights = jax.tree_util.tree_map_with_path(
        lambda path, leaf: fixed.get(path_name(path)) if leaf is None else leaf,
        weights,
        is_leaf=lambda leaf: leaf is None,
    )
    return whole


def _removed(weights: Weights, fixed: Mapping[str, Array]) -> Weights:
    rest: Weights = jax.tree_util.tree_map_with_path(
        lambda path, leaf: None if path_name(path) in fixed else leaf, weights
    )
    return rest


def with_frozen(model: Model, fixed: Mapping[str, jax.Array]) -> Model:
    """`model`, whose weights hold None in place of each of `fixed`, by its path in `Weights`.

    None is an empty pytree, so a frozen array gets no gradient, optimizer state or checkpoint.
    """

    statistics = [path for path in fixed if path.startswith("state/")]

    def init(key: jax.Array, x: Tree) -> Weights:
        weights = model.init(key, x)
        leaves = by_path(weights)
        for path, given in fixed.items():
            kind, _, name = path.partition("/")
            if path not in leaves:
                names = [other.partition("/")[2] for other in leaves if other.startswith(kind)]
                if name.startswith("params/") or f"state/{name}" in leaves:
                    raise InputError(
                        f"{name!r} is not a path in the model's params. Give frozen the params "
                        "alone, or jb.Weights(params, state) if it holds batch statistics too."
                    )
                raise unknown("frozen weight", name, names)
            if given.shape != jnp.shape(leaves[path]):
                raise InputError(
                    f"The frozen weight {name!r} has shape {given.shape}, but the model's has "
                    f"{jnp.shape(leaves[path])}. Check the model's sizes, and any transposes."
                )
        rest = _removed(weights, fixed)
        if not jax.tree.leaves(rest.params):
            raise InputError("Every weight is frozen. Leave out of frozen those that are to train.")
        return rest

    def apply(
        weights: Weights, key: jax.Array, x: Tree, train: bool, frozen: Collection[str] = ()
    ) -> Forward:
        layers = {*frozen, *(path.rpartition("/")[0] for path in statistics)}
        forward = model.apply(restored(weights, fixed), key, x, train, layers)
        after = by_path(Weights((), forward.state)) if train else {}
        if moved := [k for k in statistics if after.get(k, fixed[k]) is not fixed[k]]:
            raise InputError(
                f"The state {moved[0].partition('/')[2]!r} is frozen, but its layer goes on using "
                "each batch's own statistics in training. Put that layer in inference mode."
            )
        return forward._replace(state=_removed(Weights((), forward.state), fixed).state)

    return Model(init, apply)

"""Holding pytrees to each other with chex, leaf by leaf, so that a failure can say where."""

import math
from collections.abc import Callable, Iterator

import chex
import jax
import numpy as np

from jaxbench.models.base import Tree


def leaves(tree: Tree) -> Iterator[tuple[str, np.ndarray]]:
    """Each array, with its path as text."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        typed = hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        yield name or "the array", np.asarray(jax.random.key_data(leaf) if typed else leaf)


def _holds(assertion: Callable[..., object], *arguments: object, **options: object) -> bool:
    try:
        assertion(*arguments, **options)
    except AssertionError:
        return False
    return True


def _pairs(claim: str, actual: Tree, wanted: Tree) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    if not _holds(chex.assert_trees_all_equal_structs, actual, wanted):
        structures = map(jax.tree.structure, (actual, wanted))
        raise AssertionError("{}: the structure is {}, not {}.".format(claim, *structures))
    return ((name, a, b) for (name, a), (_, b) in zip(leaves(actual), leaves(wanted), strict=True))


def assert_alike(claim: str, actual: Tree, wanted: Tree) -> None:
    """The same structure, shapes and types."""
    for name, a, b in _pairs(claim, actual, wanted):
        if not _holds(chex.assert_trees_all_equal_shapes_and_dtypes, a, b):
            raise AssertionError(
                f"{claim}: {name} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}."
            )


def assert_finite(claim: str, tree: Tree) -> None:
    """No NaN and no infinity."""
    for name, leaf in leaves(tree):
        if not _holds(chex.assert_tree_all_finite, leaf):
            bad = leaf[~np.isfinite(leaf)]
            raise AssertionError(
                f"{claim}: {name} is {bad[0]} in {bad.size} of {leaf.size} places."
            )


def distance(actual: Tree, wanted: Tree) -> float:
    """The least tolerance with which two trees of one layout are close."""
    errors = [0.0]
    for _, a, b in _pairs("Alike", actual, wanted):
        a, b = (leaf.astype(np.result_type(leaf, np.float64)) for leaf in (a, b))
        if scale := abs(b).max(initial=0.0):
            errors.append(float(abs(a - b).max() / scale))
    return max(filter(math.isfinite, errors))


def assert_close(claim: str, actual: Tree, wanted: Tree, tolerance: float) -> None:
    """Each leaf is within `tolerance` of its largest wanted value."""
    for name, a, b in _pairs(claim, actual, wanted):
        if a.shape != b.shape:
            raise AssertionError(f"{claim}: {name} has shape {a.shape}, not {b.shape}.")
        a, b = (leaf.astype(np.result_type(leaf, np.float64)) for leaf in (a, b))
        scale = abs(b[np.isfinite(b)]).max(initial=0.0)
        if not _holds(chex.assert_trees_all_close, a, b, rtol=0, atol=tolerance * scale):
            error = abs(a - b).max()
            raise AssertionError(
                f"{claim}: {name} is off by {error:.3g}, where it should be at most {scale:.3g} "
                f"in size. The tolerance is {tolerance:g} of that."
            )

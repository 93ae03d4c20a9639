"""A pure function of one run, traced once."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import jax
from jax.extend import core

from jaxbench.engine import identity
from jaxbench.engine.jaxprs import Jaxpr

Tree: TypeAlias = Any
"""A pytree of arrays, or of their shapes and types."""


def shapes_of(tree: Tree, *rows: int) -> Tree:
    """`tree` with each array replaced by its shape and type, behind any leading axes `rows`."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((*rows, *leaf.shape), leaf.dtype), tree)


def nbytes(tree: Tree) -> int:
    """The memory that the arrays of `tree`, or arrays of its shapes, take."""
    return sum(int(leaf.size) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class Arguments(NamedTuple):
    """What all runs of a call share, what differs by run, and the state that the call replaces."""

    shared: Tree
    per_run: Tree
    state: Tree = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """`(shared, per_run, state) -> (state, result)`. Calling it runs none of the user's Python."""

    name: str
    jaxpr: Jaxpr
    takes: Arguments
    state: Tree
    result: Tree

    @classmethod
    def trace(
        cls, function: Callable[[Tree, Tree, Tree], tuple[Tree, Tree]], takes: Arguments
    ) -> Self:
        """Trace `function` on arguments of these shapes."""
        jaxpr, (state, result) = jax.make_jaxpr(function, return_shape=True)(*takes)
        return cls(function.__name__, jaxpr, takes, state, result)

    def __call__(self, shared: Tree, per_run: Tree, state: Tree = ()) -> tuple[Tree, Tree]:
        leaves = core.jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves((shared, per_run, state)))
        state, result = jax.tree.unflatten(jax.tree.structure((self.state, self.result)), leaves)
        return state, result

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of what it computes, with the names of its knobs and probes."""
        leaves = jax.tree.leaves_with_path((self.takes, self.state, self.result))
        paths = [jax.tree_util.keystr(path) for path, _ in leaves]
        # Saved runs and ledgers are keyed on this hash, which spells `per_run` as `own`.
        paths = [re.sub(r"^\[0\]\.per_run", "[0].own", path) for path in paths]
        return identity.of_text(identity.of_program(self.jaxpr), paths)

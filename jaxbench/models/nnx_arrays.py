"""The arrays that an NNX module holds outside its variables, such as a random projection.

While a constructor is traced, NNX does not take them for state.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import jax
from flax import nnx

from jaxbench.models.base import Tree

Place: TypeAlias = tuple[str | int, ...]


def _is_nnx(node: object) -> bool:
    return isinstance(node, nnx.Module | nnx.Variable | nnx.Rngs | nnx.RngStream)


def _attributes(module: nnx.Module) -> Iterator[tuple[Place, nnx.Module, str]]:
    for path, layer in nnx.iter_graph(module):
        for name in list(vars(layer)) if isinstance(layer, nnx.Module) else ():
            if not name.startswith(("_pytree__", "_object__")):
                yield (*path, int(name) if name.isdigit() else name), layer, name  # type: ignore[arg-type]


def _mapped(change: Callable[[Place, jax.Array], jax.Array], place: Place, value: Tree) -> Tree:
    """`value` with each plain array changed, or the same object if none is."""
    pairs, structure = jax.tree.flatten_with_path(value, is_leaf=_is_nnx)
    leaves = []
    for path, leaf in pairs:
        names = (jax.tree_util.keystr((key,), simple=True) for key in path)
        within = tuple(int(name) if name.isdigit() else name for name in names)
        leaves.append(change((*place, *within), leaf) if isinstance(leaf, jax.Array) else leaf)
    is_same = all(new is old for new, (_, old) in zip(leaves, pairs, strict=True))
    return value if is_same else jax.tree.unflatten(structure, leaves)


def held_by(module: nnx.Module) -> dict[Place, jax.Array]:
    """Each plain array, by its place in the module's state."""
    arrays: dict[Place, jax.Array] = {}
    for place, layer, name in _attributes(module):
        _mapped(arrays.setdefault, place, vars(layer)[name])
    return arrays


def put(module: nnx.Module, arrays: Mapping[Place, jax.Array]) -> None:
    """Replace the module's plain arrays at these places."""
    for place, layer, name in list(_attributes(module)):
        vars(layer)[name] = _mapped(arrays.get, place, vars(layer)[name])


def drawn(build: Callable[[jax.Array], nnx.Module]) -> list[Place]:
    """The places of those that depend on the key. The rest are constants, or come from knobs."""
    places: list[Place] = []

    def arrays_of(key: jax.Array) -> list[jax.Array]:
        arrays = held_by(build(key))
        places.extend(arrays)
        return list(arrays.values())

    program = jax.make_jaxpr(arrays_of)(jax.random.key(0)).jaxpr
    reached = set(map(id, program.invars))
    for equation in program.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return [place for place, out in zip(places, program.outvars, strict=True) if id(out) in reached]

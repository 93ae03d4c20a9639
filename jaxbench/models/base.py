"""The calling convention that linen, NNX, Equinox and plain models are adapted to."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax

from jaxbench.spec.knobs import parameters_of

Tree: TypeAlias = Any
"""An array, or a pytree of them."""


class Weights(NamedTuple):
    """A model's trained `params`, and the `state` that is not trained, such as batch statistics.

    >>> jb.Weights({"w": jnp.zeros(3)}, state={}).params["w"].shape
    (3,)
    """

    params: Tree
    state: Tree


class Forward(NamedTuple):
    """What one pass through a model gives."""

    outputs: Tree
    state: Tree
    activations: Tree


class Apply(Protocol):
    """One pass through a model. The layers whose state lies at a `frozen` path keep that state."""

    def __call__(
        self, weights: Weights, key: jax.Array, x: Tree, train: bool, frozen: Collection[str] = ()
    ) -> Forward: ...


class Model(NamedTuple):
    """`init(key, x)` and `apply(weights, key, x, train)`, both pure."""

    init: Callable[[jax.Array, Tree], Weights]
    apply: Apply


def state_path(*path: object) -> str:
    """How `Apply` names the layer whose state lies at this path."""
    return "/".join(map(str, ("state", *path)))


def same_structure(a: Tree, b: Tree, is_leaf: Callable[[object], bool] | None = None) -> bool:
    """Whether two pytrees have the same containers."""
    return len({jax.tree.structure(tree, is_leaf) for tree in (a, b)}) == 1


def mode_flags(names: Iterable[str], train: bool) -> dict[str, bool]:
    """Values for those of `names` that customarily switch between training and evaluation."""
    flags = {
        **dict.fromkeys(("train", "training", "is_training"), train),
        **dict.fromkeys(("deterministic", "use_running_average", "inference"), not train),
    }
    return {name: flags[name] for name in names if name in flags}


def spread(call: Callable[..., Tree], x: Tree) -> tuple[tuple[Tree, ...], Mapping[str, Tree]]:
    """`x` as the arguments of a module's `call`: whole, unless that takes several inputs."""
    needed = [
        name
        for name, parameter in parameters_of(call).items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and name not in ("key", "rngs", "state", *mode_flags([name], True))
    ]
    if len(needed) > 1 and isinstance(x, Mapping):
        return (), x
    return (tuple(x) if len(needed) > 1 and isinstance(x, tuple) else (x,)), {}

"""Hashes of what a program computes, which let it be compiled once and its runs be saved."""

import enum
import hashlib
import uuid
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jaxbench.engine.jaxprs import Jaxpr, is_jaxpr
from jaxbench.spec.counters import Array
from jaxbench.storage.checkpoints import as_bytes

_ONLY_FOR_GRADIENTS = ("custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr", "checkpoint")
"""Their functions have done their work by the time a step has been traced."""


def digest(arrays: Iterable[Array]) -> str:
    """A hash of the shapes, types and contents of `arrays`."""
    state = hashlib.sha256()
    for array in arrays:
        if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        array = np.asarray(array)
        # An object that is no array may have changed inside, so it matches nothing.
        content = uuid.uuid4().bytes if array.dtype == object else as_bytes(array).data
        state.update(f"{array.shape}{array.dtype}".encode())
        state.update(content)
    return state.hexdigest()


def _describe(value: object, seen: dict[int, str]) -> str:
    if is_jaxpr(value):
        if id(value) not in seen:
            seen[id(value)] = of_text(*_lines(value, seen))
        return seen[id(value)]
    if isinstance(value, tuple | list):
        return f"({','.join(_describe(item, seen) for item in value)})"
    if isinstance(value, np.ndarray | jax.Array):
        return digest([value])
    if callable(value) and not isinstance(value, type | enum.Enum):
        return uuid.uuid4().hex  # What a Python callback does cannot be hashed.
    return repr(value)


def _lines(jaxpr: Jaxpr, seen: dict[int, str]) -> Iterator[str]:
    yield digest(getattr(jaxpr, "consts", ()))
    jaxpr, numbers = getattr(jaxpr, "jaxpr", jaxpr), dict[object, int]()

    def names(variables: Iterable[Jaxpr]) -> list[tuple[object, str]]:
        return [
            (
                digest([v.val]) if hasattr(v, "val") else numbers.setdefault(v, len(numbers)),
                str(v.aval),
            )
            for v in variables
        ]

    yield repr(names([*jaxpr.constvars, *jaxpr.invars]))
    for eqn in jaxpr.eqns:
        primitive, params = eqn.primitive.name, dict(eqn.params)
        if primitive in ("jit", "pjit"):
            del params["name"]
        if primitive in _ONLY_FOR_GRADIENTS or primitive.startswith("remat"):
            params = {name: value for name, value in params.items() if is_jaxpr(value)}
        described = {name: _describe(value, seen) for name, value in sorted(params.items())}
        yield repr((primitive, names(eqn.invars), names(eqn.outvars), described))
    yield repr(names(jaxpr.outvars))


def of_program(jaxpr: Jaxpr) -> str:
    """A hash of every operation, shape and constant of `jaxpr`."""
    return _describe(jaxpr, {})


def of_text(*parts: object) -> str:
    """A hash of `parts` as they print."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()

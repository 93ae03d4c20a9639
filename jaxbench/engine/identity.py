"""Hashes of what a program computes, which let it be compiled once and its runs be saved."""

import enum
import functools
import hashlib
import uuid
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jaxbench.engine.jaxprs import Equation, Jaxpr, is_jaxpr, nested, opened
from jaxbench.spec.counters import Array
from jaxbench.storage.checkpoints import as_bytes

_DESCRIBED = (type, enum.Enum, jax.sharding.Mesh, jax.sharding.AbstractMesh)
"""Callable, but their text says all there is to know."""


_text = functools.lru_cache(4096)(str)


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
        return f"({','.join(_describe(element, seen) for element in value)})"
    if isinstance(value, np.ndarray | jax.Array):
        return digest([value])
    text = repr(value)
    opaque = " at 0x" in text or (callable(value) and not isinstance(value, _DESCRIBED))
    return uuid.uuid4().hex if opaque else text  # What a Python callback does cannot be hashed.


def _telling_params(eqn: Equation) -> dict[str, object]:
    """The parameters that bear on the result. A key's type already names its generator."""
    idle = ("name", "impl") if eqn.primitive.name.startswith(("jit", "pjit", "random_")) else ()
    traced = bool(nested(eqn))  # Beside a traced program, a function is its source or its gradient.
    return {
        name: value
        for name, value in sorted(eqn.params.items())
        if name not in idle and not (traced and _is_function(value))
    }


def _is_function(value: object) -> bool:
    return not is_jaxpr(value) and (callable(value) or hasattr(value, "call_wrapped"))


def _lines(jaxpr: Jaxpr, seen: dict[int, str]) -> Iterator[str]:
    yield digest(getattr(jaxpr, "consts", ()))
    jaxpr = opened(jaxpr)
    numbers = dict[object, int]()

    def name_of(variable: Jaxpr) -> object:
        if hasattr(variable, "val"):  # A literal is known by its value.
            return digest([variable.val])
        return numbers.setdefault(variable, len(numbers))

    def names(variables: Iterable[Jaxpr]) -> list[tuple[object, str]]:
        return [(name_of(variable), _text(variable.aval)) for variable in variables]

    yield repr(names([*jaxpr.constvars, *jaxpr.invars]))
    for eqn in jaxpr.eqns:
        params = {name: _describe(value, seen) for name, value in _telling_params(eqn).items()}
        yield repr((eqn.primitive.name, names(eqn.invars), names(eqn.outvars), params))
    yield repr(names(jaxpr.outvars))


def of_program(jaxpr: Jaxpr) -> str:
    """A hash of every operation, shape and constant of `jaxpr`."""
    return _describe(jaxpr, {})


def of_text(*parts: object) -> str:
    """A hash of `parts` as they print."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()

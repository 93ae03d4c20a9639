"""A `jb.Function` as a part of the engine: from a key and its floats to the arrays it returns."""

import uuid
from collections.abc import Collection, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.engine import identity, jaxprs, precision
from jaxbench.engine.part import Arguments, Part, Tree
from jaxbench.engine.problem import occasion
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.spec.function import Function
from jaxbench.spec.space import Config, config_key, ranges

LARGEST_PROBE = 100_000
"""A returned array with more numbers than this is not kept, unless it is a score."""

_NOT_TRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_KEY = jax.ShapeDtypeStruct((2,), np.uint32)


class TracedFunction(NamedTuple):
    """One program, whose arguments for each run are the key's words and the `traced` knobs."""

    part: Part
    traced: tuple[str, ...]


def _is_numeric(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(_is_numeric(one) and not np.ndim(one) for one in value)
    if not isinstance(value, jax.Array | np.ndarray | np.number | int | float):
        return False
    return not jnp.issubdtype(jnp.asarray(value).dtype, jax.dtypes.prng_key)


def _arrays(arm: Function, returned: object, scores: Collection[str]) -> dict[str, jax.Array]:
    """The scores, and the small arrays that came with them."""
    named = returned if isinstance(returned, Mapping) else dict.fromkeys(list(scores)[:1], returned)
    arrays = {str(name): jnp.asarray(value) for name, value in named.items() if _is_numeric(value)}
    for name in scores:
        if name not in arrays:
            kind = f"a dict of {errors.listing(named)}" if named is returned else "no dict"
            expected = f"Return a dict in which {name!r} is a number or a curve."
            raise errors.mistake("function", arm.train, kind, expected)
        if arrays[name].ndim > 1 or not arrays[name].size or jnp.iscomplexobj(arrays[name]):
            kind = f"{name} as {arrays[name].dtype}{list(arrays[name].shape)}"
            expected = "A score is a real number or a curve of them. Average its other axes."
            raise errors.mistake("function", arm.train, kind, expected)
    return {k: array for k, array in arrays.items() if k in scores or array.size <= LARGEST_PROBE}


def _differ(first: Part, second: Part) -> bool:
    """Whether two programs are known to differ. One that calls Python has no steady hash."""
    hashes = [identity.of_program(part.jaxpr) for part in (first, first, second)]
    return hashes[0] == hashes[1] != hashes[2]


class FunctionTracer:
    """Traces each arm once for each set of values that cannot be traced."""

    def __init__(self, scores: Collection[str], products: str) -> None:
        self._scores = scores
        self._products = products
        self._checked: set[Function] = set()
        self._made: dict[object, TracedFunction] = {}
        self._lists_are_static: set[Function] = set()

    def __call__(self, arm: Function, config: Config) -> TracedFunction:
        """The program for `config`. Listed floats are compiled in if they cannot be traced."""
        floats = [name for name, value in config.items() if isinstance(value, float)]
        searched = [name for name in floats if name in ranges(arm.space or {})]
        traced = tuple(sorted(searched if arm in self._lists_are_static else floats))
        static = {name: value for name, value in config.items() if name not in traced}
        known = arm, traced, config_key(static)
        if known not in self._made:
            try:
                self._made[known] = TracedFunction(self._part(arm, traced, static), traced)
            except _NOT_TRACEABLE as error:
                if len(traced) > len(searched):
                    self._lists_are_static.add(arm)
                    return self(arm, config)
                raise InputError(
                    f"{arm.name or 'The function'} cannot be traced.\n{errors.account(error)}\n"
                    "Its key, and its knobs that have a range, are JAX arrays. List a knob's "
                    "values if Python must read them, or give the function to jb.Script."
                ) from None
        return self._made[known]

    def _part(self, arm: Function, traced: Collection[str], static: Config) -> Part:
        def train(_: Tree, per_run: Tree, __: Tree) -> tuple[Tree, Tree]:
            words, values = per_run
            key = jax.random.wrap_key_data(words, impl="threefry2x32")
            return (), _arrays(arm, arm.train(key, **values, **static), self._scores)

        values = dict.fromkeys(traced, jax.ShapeDtypeStruct((), jnp.result_type(float)))

        def traced_anew() -> Part:
            with occasion(uuid.uuid4().hex), precision.products_in(self._products):
                return Part.trace(train, Arguments((), (_KEY, values)))

        part = traced_anew()
        if arm not in self._checked and _differ(part, traced_anew()):
            raise InputError(
                f"{arm.name or 'The function'} computes something else each time that it is "
                "traced, and one such draw would serve all its seeds. Take every random number "
                "from its key, and none from NumPy or Python."
            )
        self._checked.add(arm)
        blank = jax.tree.map(jnp.zeros_like, values)
        if not jaxprs.depends_on_arguments(lambda words: part((), (words, blank))[1], _KEY):
            raise InputError(
                f"{arm.name or 'The function'} does not use its key, so every seed would be the "
                "same run. Draw its data, its weights or its noise from the key."
            )
        return part

"""Calling a transform's `update` with as many extra arguments as it takes.

Most transforms ignore the extras that they do not know. Line searches, SAM and lookahead reject
them, and `optax.chain` hides its members' signatures. So where a signature does not settle the
matter, sets of extras are tried until one traces. What an error says plays no part.
"""

import inspect
import itertools
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import jax

T = TypeVar("T")

_USUAL = (("value", "grad", "value_fn"), ("grad_fn",))
"""All that line searches and SAM take."""


def _declared(update: Callable[..., object], offered: Sequence[str]) -> list[str]:
    """Those of `offered` that the signature of `update` admits."""
    parameters = inspect.signature(update, follow_wrapped=False).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return list(offered)
    positional = list(parameters)[:3]
    return [name for name in offered if name in parameters and name not in positional]


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    yield from (usual for usual in _USUAL if set(usual) <= set(names))
    for size in range(len(names)):
        yield from itertools.combinations(names, size)


def _frames(error: Exception) -> list[str]:
    """The module of each frame that `error` passed through, the innermost last."""
    return [f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__)]


def call_update(
    update: Callable[..., T], arguments: Sequence[object], extras: Mapping[str, object]
) -> T:
    """`update(*arguments, **extras)`, less the extras that it rejects."""
    names = _declared(update, list(extras))
    failures = list[Exception]()

    def call(chosen: Sequence[str]) -> T:
        return update(*arguments, **{name: extras[name] for name in chosen})

    def traces(chosen: Sequence[str]) -> bool:
        try:
            jax.eval_shape(lambda: jax.tree.leaves(call(chosen)))
        except Exception as error:
            failures.append(error)
            return False
        return True

    try:
        return call(names)
    except TypeError as error:
        if _frames(error)[-1].startswith("jax."):  # JAX objected to a shape, not to a keyword.
            raise
    taken = next(filter(traces, _subsets(names)), None)
    if taken is None:
        traces(names)
        raise max(failures, key=lambda error: len(_frames(error)))  # The try that got furthest.
    for name in () if taken in _USUAL else names:
        if name not in taken and traces([*taken, name]):
            taken = (*taken, name)
    return call(taken)

"""Flax linen modules as a `Model`."""

import contextlib
import dataclasses
import functools
import inspect
import threading
import zlib
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import flax.linen as nn
import jax
from flax.core import DenyList
from flax.linen.module import InterceptorContext

from jaxbench.models.base import Forward, Model, Tree, Weights, mode_flags, spread, state_path
from jaxbench.spec.knobs import parameters_of

T = TypeVar("T")

_FLAGS = ("deterministic", "use_running_average")
_watching = threading.RLock()


def _set_mode(
    train: bool,
    call: Callable[..., T],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    context: InterceptorContext,
) -> T:
    """Put a layer in the current mode, unless the model has switched it off.

    By flax's convention such a layer takes its flag as a field or in the call, but not as both.
    """
    layer = context.module
    fields = [flag for flag in _FLAGS if flag in layer.__dataclass_fields__]
    if not fields or context.method_name != "__call__":
        return call(*args, **kwargs)
    flag = fields[0]
    signature = inspect.signature(context.orig_method)
    if flag not in signature.parameters:
        return call(*args, **kwargs)
    given = signature.bind_partial(*args, **kwargs)
    field_value = getattr(layer, flag)
    given.arguments[flag] = bool(given.arguments.get(flag) or field_value or not train)
    object.__setattr__(layer, flag, None)
    try:
        return call(*given.args, **given.kwargs)
    finally:
        object.__setattr__(layer, flag, field_value)


def _keep_frozen(
    frozen: Collection[str],
    call: Callable[..., T],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    context: InterceptorContext,
) -> T:
    """A batch norm whose statistics are frozen uses them in training too."""
    layer = context.module
    if layer.scope and state_path("batch_stats", *layer.scope.path) in frozen:
        return _set_mode(False, call, args, kwargs, context)
    return call(*args, **kwargs)


@contextlib.contextmanager
def _in_mode(module: nn.Module, train: bool) -> Iterator[tuple[nn.Module, dict[str, Any]]]:
    """The module and call arguments for a mode. A module with no flag has its layers set."""
    fields = mode_flags((field.name for field in dataclasses.fields(module)), train)
    arguments = mode_flags(parameters_of(module.__call__), train)  # type: ignore[operator]
    if arguments:
        yield module, arguments
    elif fields:
        yield module.clone(**fields), {}  # type: ignore[arg-type]
    else:
        with nn.intercept_methods(functools.partial(_set_mode, train)):
            yield module, {}


@contextlib.contextmanager
def _names_given_to(*methods: str) -> Iterator[set[str]]:
    """The first argument of each call to these methods of `nn.Module`, meanwhile.

    A module declares neither its random streams nor its sown collections, and flax's interceptors
    do not see these methods.
    """
    names = set[str]()

    def noting(method: Callable[..., T]) -> Callable[..., T]:
        def call(*args: object, **kwargs: object) -> T:
            given = inspect.signature(method).bind(*args, **kwargs)
            given.apply_defaults()
            names.add(given.args[1])
            return method(*args, **kwargs)

        return call

    with _watching, contextlib.ExitStack() as stack:
        for name in methods:
            method = getattr(nn.Module, name)
            stack.callback(setattr, nn.Module, name, method)
            setattr(nn.Module, name, noting(method))
        yield names


def _with_streams(call: Callable[[dict[str, jax.Array]], T], key: jax.Array, train: bool) -> T:
    """`call(rngs)`, with a stream for each name that the module asks for.

    Flax would fall back on "params", which a lifted transform does not split. In evaluation,
    `has_rng` alone gets no stream, as that is how a module asks whether to add noise.
    """
    streams = {"dropout"} if train else set()
    watched = ("make_rng", "has_rng") if train else ("make_rng",)
    while True:
        rngs = {
            name: jax.random.fold_in(key, zlib.crc32(name.encode())) for name in sorted(streams)
        }
        with _names_given_to(*watched) as asked:
            result = call({**rngs, "params": key})
        if asked <= {"params", *streams}:
            return result
        streams |= asked


def _grows(collection: Tree) -> bool:
    """Whether it is made of `sow`'s tuples, which a cached trace may make unseen."""
    entries = jax.tree.leaves(collection, is_leaf=lambda entry: isinstance(entry, tuple))
    return all(type(entry) is tuple for entry in entries)


def adapt(module: nn.Module) -> Model:
    """The activations are the module's "intermediates", and any other sown collection by name."""

    def init(key: jax.Array, x: Tree) -> Weights:
        inputs, named = spread(module.__call__, x)  # type: ignore[operator]
        with _in_mode(module, train=True) as (moded, flags), _names_given_to("sow") as sown:
            made = _with_streams(lambda r: moded.init(r, *inputs, **named, **flags), key, True)
        state = {k: v for k, v in made.items() if not (k in ("params", *sown) or _grows(v))}
        return Weights(made.get("params", {}), state)

    def apply(
        weights: Weights, key: jax.Array, x: Tree, train: bool, frozen: Collection[str] = ()
    ) -> Forward:
        variables = {"params": weights.params, **weights.state}
        inputs, named = spread(module.__call__, x)  # type: ignore[operator]
        with (
            _in_mode(module, train) as (moded, flags),
            nn.intercept_methods(functools.partial(_keep_frozen, frozen)),
        ):
            call = functools.partial(moded.apply, variables, *inputs, **named, **flags)
            outputs, changed = _with_streams(
                lambda rngs: call(rngs=rngs, mutable=DenyList("params")), key, train
            )
        sown = {name: held for name, held in changed.items() if name not in weights.state}
        state = {name: changed[name] for name in weights.state}
        return Forward(outputs, state, {**sown.pop("intermediates", {}), **sown})

    return Model(init, apply)

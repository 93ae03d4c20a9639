"""Flax linen modules as a `Model`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
from flax.core import DenyList

from jaxbench.models.base import Forward, Model, Weights, mode_flags
from jaxbench.spec.knobs import parameters_of

_MODAL_LAYERS = {nn.Dropout: "deterministic", nn.BatchNorm: "use_running_average"}


def _set_mode(train: bool, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Put dropout and batch norm in the current mode, unless the model has switched them off."""
    layer = context.module
    flag = next((flag for kind, flag in _MODAL_LAYERS.items() if isinstance(layer, kind)), None)
    if flag is None or context.method_name != "__call__":
        return call(*args, **kwargs)
    off = any([kwargs.pop(flag, None), *args[1:2], getattr(layer, flag)])
    object.__setattr__(layer, flag, None)
    try:
        return call(args[0], off or not train, *args[2:], **kwargs)
    finally:
        object.__setattr__(layer, flag, off or None)


@contextlib.contextmanager
def _in_mode(module: nn.Module, train: bool) -> Iterator[tuple[nn.Module, dict[str, bool]]]:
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


def _rngs(key: jax.Array) -> dict[str, jax.Array]:
    return {"params": key}  # Flax derives any stream that it is not given from this one.


def _sown(collection: Any) -> bool:
    """Whether `sow` made the collection. Its tuples grow at every call, so it cannot be state."""
    entries = jax.tree.leaves(collection, is_leaf=lambda entry: isinstance(entry, tuple))
    return all(type(entry) is tuple for entry in entries)


def adapt(module: nn.Module) -> Model:
    """The activations are the module's "intermediates", and any other sown collection by name."""

    def init(key: jax.Array, x: jax.Array) -> Weights:
        with _in_mode(module, train=True) as (moded, flags):
            variables = dict(moded.init(_rngs(key), x, **flags))  # type: ignore[arg-type]
        params = variables.pop("params", {})
        return Weights(params, {name: held for name, held in variables.items() if not _sown(held)})

    def apply(weights: Weights, key: jax.Array, x: jax.Array, train: bool) -> Forward:
        variables = {"params": weights.params, **weights.state}
        mutable = DenyList("params")
        with _in_mode(module, train) as (moded, flags):
            outputs, changed = moded.apply(
                variables,
                x,
                rngs=_rngs(key),
                mutable=mutable,
                **flags,  # type: ignore[arg-type]
            )
        sown = {name: held for name, held in changed.items() if name not in weights.state}
        state = {name: changed[name] for name in weights.state}
        return Forward(outputs, state, {**sown.pop("intermediates", {}), **sown})

    return Model(init, apply)

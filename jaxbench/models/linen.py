"""Flax linen modules as a `Model`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax

from jaxbench.models.base import Forward, Model, Weights, mode_flags, parameter_names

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
    arguments = mode_flags(parameter_names(module.__call__), train)  # type: ignore[operator]
    if arguments:
        yield module, arguments
    elif fields:
        yield module.clone(**fields), {}  # type: ignore[arg-type]
    else:
        with nn.intercept_methods(functools.partial(_set_mode, train)):
            yield module, {}


def _rngs(key: jax.Array) -> dict[str, jax.Array]:
    return {"params": key}  # Flax derives any stream that it is not given from this one.


def adapt(module: nn.Module) -> Model:
    """What the module sows into "intermediates" becomes its activations."""

    def init(key: jax.Array, x: jax.Array) -> Weights:
        with _in_mode(module, train=True) as (moded, flags):
            variables = dict(moded.init(_rngs(key), x, **flags))  # type: ignore[arg-type]
        return Weights(variables.pop("params", {}), variables)

    def apply(weights: Weights, key: jax.Array, x: jax.Array, train: bool) -> Forward:
        variables = {"params": weights.params, **weights.state}
        mutable = [*weights.state, "intermediates"]
        with _in_mode(module, train) as (moded, flags):
            outputs, changed = moded.apply(
                variables,
                x,
                rngs=_rngs(key),
                mutable=mutable,
                **flags,  # type: ignore[arg-type]
            )
        state = dict(changed)
        activations = state.pop("intermediates", {})
        return Forward(outputs, state, activations)

    return Model(init, apply)

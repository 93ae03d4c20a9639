"""From whatever a user passes as `model=` to a `Model`."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from jaxbench.models import linen, plain
from jaxbench.models.base import Model
from jaxbench.spec import catalog, knobs
from jaxbench.spec.errors import InputError


def _is_pair(spec: object) -> bool:
    return isinstance(spec, tuple | list) and len(spec) == 2 and all(map(callable, spec))


def factory(spec: Any) -> Any:
    """A function from the model's hyperparameters to a linen module, an NNX module or a pair."""
    if isinstance(spec, str):
        return catalog.resolve("model", spec, catalog.MODELS)
    if isinstance(spec, nn.Module):
        fields = [field.name for field in dataclasses.fields(spec) if field.init]
        clone = functools.partial(spec.clone)
        clone.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=()) for name in fields]
        )
        return clone
    if _is_pair(spec):
        return lambda: spec
    is_nnx = any(kind.__module__.startswith("flax.nnx") for kind in type(spec).__mro__)
    if is_nnx and not inspect.isclass(spec):
        raise InputError(
            "model= is a built NNX module, but every seed needs its own weights. "
            "Pass its constructor, such as model=lambda rngs: MyNet(10, rngs=rngs)."
        )
    if not callable(spec):
        raise InputError(
            f"model= is a {type(spec).__name__}. Pass a name, a flax module, an NNX constructor, "
            "an (init, apply) pair, or a function of hyperparameters that returns one."
        )
    return spec


def name_of(spec: Any) -> str:
    """What a report calls the model."""
    if isinstance(spec, str):
        return spec
    return type(spec).__name__ if isinstance(spec, nn.Module) else knobs.name_of(spec, "custom")


def build(spec: Any, arguments: Mapping[str, Any]) -> Model:
    """Call the factory of `spec` with `arguments`, and adapt what it makes."""
    make = functools.partial(factory(spec), **arguments)
    if "rngs" in knobs.parameters_of(factory(spec)):
        from jaxbench.models import nnx

        return nnx.adapt(make)
    made = make()
    if isinstance(made, nn.Module):
        return linen.adapt(made)
    if _is_pair(made):
        return plain.adapt(*made)
    raise InputError(
        f"The model function returned a {type(made).__name__}. Return a flax linen module or an "
        "(init, apply) pair; an NNX constructor must take `rngs`."
    )

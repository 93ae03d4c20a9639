"""What a user may pass as `model=`, told apart without importing flax."""

import dataclasses
import functools
import inspect
from typing import Any, TypeAlias

from jaxbench.spec import catalog, knobs
from jaxbench.spec.errors import InputError

ModelSpec: TypeAlias = Any
"""A name, a linen module, an NNX or Equinox constructor, an `(init, apply)` pair."""

AS_BUILT = object()
"""The default of a built module's field, which keeps the value that the module has."""


class Unset(int):
    """A placeholder for a size in a module's field, which the track fills in later."""


def is_pair(spec: object) -> bool:
    """Whether `spec` is `(init, apply)`."""
    return isinstance(spec, tuple | list) and len(spec) == 2 and all(map(callable, spec))


def comes_from(package: str, spec: object) -> bool:
    """Whether `spec` is an instance of one of the package's classes."""
    return any(kind.__module__.startswith(package) for kind in type(spec).__mro__)


def factory(spec: ModelSpec) -> knobs.UserFunction:
    """A function from the model's hyperparameters to a linen module, an NNX module or a pair."""
    make: knobs.UserFunction
    if isinstance(spec, str):
        make = catalog.resolve("model", spec, catalog.MODELS)
    elif comes_from("flax.linen", spec):
        fields = [field.name for field in dataclasses.fields(spec) if field.init]
        defaults = {
            name: None if isinstance(getattr(spec, name, None), Unset) else AS_BUILT
            for name in fields
        }
        make = functools.partial(spec.clone)
        make.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
                for name, default in defaults.items()
            ]
        )
    elif is_pair(spec):
        return lambda: spec
    elif comes_from("flax.nnx", spec) and not inspect.isclass(spec):
        raise InputError(
            "model= is a built NNX module, but every seed needs its own weights. "
            "Pass its constructor, such as model=lambda rngs: MyNet(10, rngs=rngs)."
        )
    elif comes_from("equinox", spec) and not inspect.isclass(spec):
        raise InputError(
            "model= is a built Equinox module, but every seed needs its own weights. Pass its "
            "constructor, such as model=lambda key: MyNet(key); for given weights, use init=."
        )
    elif callable(spec):
        make = spec
    else:
        raise InputError(
            f"model= is a {type(spec).__name__}. Pass a name, a flax module, an NNX or Equinox "
            "constructor, an (init, apply) pair, or a function of hyperparameters that returns one."
        )
    return make


def name_of(spec: ModelSpec) -> str:
    """What a report calls the model."""
    if isinstance(spec, str):
        return spec
    return type(spec).__name__ if comes_from("flax.linen", spec) else knobs.name_of(spec, "custom")

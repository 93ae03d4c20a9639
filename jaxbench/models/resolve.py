"""From whatever a user passes as `model=` to a `Model`."""

import functools
import sys
from collections.abc import Collection, Mapping

import flax.linen as nn

from jaxbench.models import linen, plain
from jaxbench.models.base import Model
from jaxbench.spec import knobs
from jaxbench.spec.errors import InputError, mistake
from jaxbench.spec.model import ModelSpec, factory, is_pair

EACH_SEEDS = object()
"""What a constructor's `key` is until a run initialises it."""

_STAND_IN = 0.5


def build(spec: ModelSpec, arguments: Mapping[str, object], traced: Collection[str] = ()) -> Model:
    """Call the factory of `spec` with `arguments`, and adapt what it makes."""
    model = _adapt(spec, arguments)
    if "equinox" not in sys.modules:
        return model
    from jaxbench.models import equinox

    plainly = {**arguments, **dict.fromkeys(traced, _STAND_IN)}
    return equinox.filtered(model, lambda: _adapt(spec, plainly))


def _adapt(spec: ModelSpec, arguments: Mapping[str, object]) -> Model:
    make = functools.partial(factory(spec), **arguments)
    if "rngs" in knobs.parameters_of(factory(spec)):
        from jaxbench.models import nnx

        return nnx.adapt(make)
    if arguments.get("key") is EACH_SEEDS:
        if "equinox" not in sys.modules:
            raise InputError(
                "A model function that takes `key` must return an Equinox module. Import equinox "
                "at the top of the file, or pass an (init, apply) pair."
            )
        from jaxbench.models import equinox

        return equinox.adapt(make)
    made = make()
    if isinstance(made, nn.Module):
        return linen.adapt(made)
    if is_pair(made):
        return plain.adapt(*made)
    raise mistake(
        "model function",
        make,
        f"a {type(made).__name__}",
        "Return a flax linen module or an (init, apply) pair. An NNX constructor must take `rngs`, "
        "and an Equinox one `key`.",
    )

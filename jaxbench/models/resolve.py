"""From whatever a user passes as `model=` to a `Model`."""

import functools
from collections.abc import Mapping

import flax.linen as nn

from jaxbench.models import linen, plain
from jaxbench.models.base import Model
from jaxbench.spec import knobs
from jaxbench.spec.errors import InputError
from jaxbench.spec.model import ModelSpec, factory, is_pair


def build(spec: ModelSpec, arguments: Mapping[str, object]) -> Model:
    """Call the factory of `spec` with `arguments`, and adapt what it makes."""
    make = functools.partial(factory(spec), **arguments)
    if "rngs" in knobs.parameters_of(factory(spec)):
        from jaxbench.models import nnx

        return nnx.adapt(make)
    made = make()
    if isinstance(made, nn.Module):
        return linen.adapt(made)
    if is_pair(made):
        return plain.adapt(*made)
    raise InputError(
        f"The model function returned a {type(made).__name__}. Return a flax linen module or an "
        "(init, apply) pair; an NNX constructor must take `rngs`."
    )

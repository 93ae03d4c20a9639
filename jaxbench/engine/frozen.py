"""An arm's frozen weights: held once for all runs, and passed to each program as arguments."""

import functools
import re
from collections.abc import Mapping

import jax
import numpy as np

from jaxbench.engine import identity
from jaxbench.engine.backend import Backend
from jaxbench.engine.part import Tree
from jaxbench.models.base import Weights
from jaxbench.models.frozen import by_path
from jaxbench.spec.errors import InputError
from jaxbench.spec.model import comes_from

KEY = "frozen"
"""Where a program's shared arguments hold them, beside the track's pool."""


class FrozenArrays:
    """Arrays by their paths in `Weights`, such as "params/Dense_0/kernel"."""

    def __init__(self, given: Tree, backend: Backend) -> None:
        weights = given if isinstance(given, Weights) else Weights(given, {})
        leaves = {k: leaf for k, leaf in by_path(weights).items() if hasattr(leaf, "shape")}
        if any(comes_from("flax.nnx", part) for part in weights):  # A variable wraps its array.
            leaves = {re.sub(r"/\.?(raw_)?value$", "", k): leaf for k, leaf in leaves.items()}
        if not leaves:
            raise InputError(
                "frozen holds no arrays. Give part of the model's params, as a pytree."
            )
        self.arrays: Mapping[str, np.ndarray] = {
            path: np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype))
            for path, leaf in sorted(leaves.items())
        }
        self.fingerprint = identity.of_text([*self.arrays], identity.digest(self.arrays.values()))
        self._backend = backend

    @functools.cached_property
    def on_devices(self) -> Tree:
        """A whole copy on every device."""
        return self._backend.put(dict(self.arrays), shared=True)

"""An arm's model as a serialised StableHLO program, which runs with none of the user's code."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.export
import numpy as np

from jaxbench.engine.part import Tree, shapes_of
from jaxbench.engine.tracing import Traced
from jaxbench.models.base import Weights
from jaxbench.models.frozen import by_path, restored
from jaxbench.tracks.source import TRAIN
from jaxbench.tracks.track import Track


class Portable(NamedTuple):
    """A program `(weights, knobs, key, inputs) -> outputs` for one batch.

    The other fields name the arrays in each of its three lists.
    """

    program: bytes
    weights: Sequence[str]
    knobs: Sequence[str]
    inputs: Sequence[str]


@contextlib.contextmanager
def _without_paths() -> Iterator[None]:
    """Keep the paths of the author's files out of the source locations in a program."""
    name = "jax_hlo_source_file_canonicalization_regex"
    before = jax.config.values[name]
    jax.config.update(name, r".*[/\\]")
    try:
        yield
    finally:
        jax.config.update(name, before)


def of(traced: Traced, track: Track) -> Portable:
    """The model of `traced`, in evaluation mode."""
    method = traced.method
    feed = traced.feed
    like = traced.written.finish.result[0]
    like = shapes_of(restored(like, feed.frozen.arrays) if feed.frozen else like)
    rows = np.zeros(feed.budget.batch, int)
    x = shapes_of(feed.source.take(feed.data.example, TRAIN, rows)[0])
    names = method.traced_by("model")

    def predict(weights: Tree, knobs: Tree, key: jax.Array, inputs: Tree) -> Tree:
        given = jax.tree.unflatten(jax.tree.structure(x), inputs)
        widths = jax.tree.map(lambda a: a.shape[-1] if a.ndim > 1 else 1, given)
        model = method.model(dict(zip(names, knobs, strict=True)), widths, track.outputs)
        whole: Weights = jax.tree.unflatten(jax.tree.structure(like), weights)
        with jax.default_matmul_precision("float32"):
            noise = jax.random.wrap_key_data(key, impl="threefry2x32")
            return model.apply(whole, noise, given, False).outputs

    knobs = [jax.ShapeDtypeStruct((), np.float32)] * len(names)
    key = np.zeros(2, np.uint32)
    with _without_paths():
        exported = jax.export.export(jax.jit(predict), platforms=("cpu", "cuda", "tpu"))(
            jax.tree.leaves(like), knobs, shapes_of(key), jax.tree.leaves(x)
        )
    return Portable(bytes(exported.serialize()), list(by_path(like)), names, list(by_path(x)))

"""A method, a track and one run's arrays, joined inside a trace into a `Problem`."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxbench.engine import convolutions, jaxprs, precision
from jaxbench.engine.feed import Inputs
from jaxbench.learners.learner import Batch, Learner, Problem
from jaxbench.learners.method import Method, Traced
from jaxbench.models.base import Forward, Weights
from jaxbench.spec.errors import InputError
from jaxbench.spec.seeds import Stream
from jaxbench.tracks import metrics
from jaxbench.tracks.source import TRAIN, VALIDATION, Draw, Examples, Pool
from jaxbench.tracks.track import Track, in_own_units, source_of

_BLOCK_BATCHES = 8
_BLOCK_NUMBERS = 2**16
"""A split is scored a batch at a time, or several if they hold fewer numbers than this."""


class Setting(NamedTuple):
    """What a run's functions are traced from. `patches` makes convolutions into products."""

    method: Method
    track: Track
    precision: str
    patches: bool = False


def _shaped(outputs: Any, targets: Any, track: Track, rows: int) -> jax.Array:
    """`outputs` in the shape that the loss expects. Broadcasting would give a wrong score."""
    each = targets.shape[1:]
    if jnp.issubdtype(targets.dtype, jnp.floating):
        each = each[:-1]
    expected = (rows, *each, track.outputs)
    shape = getattr(outputs, "shape", None)
    if track.outputs == 1 and shape in (expected, expected[:-1]) and targets.size == outputs.size:
        return jnp.reshape(outputs, targets.shape)
    if shape != expected:
        got = f"a {type(outputs).__name__}" if shape is None else f"shape {shape}"
        raise InputError(
            f"The model returns {got} for targets of shape {targets.shape}, but the track needs "
            f"{expected}. Give its last layer {track.outputs} output(s), or set Track(outputs=)."
        )
    return jnp.asarray(outputs)


def _scalar(role: str, value: Any) -> jax.Array:
    if jnp.shape(value) != ():
        raise InputError(f"The {role} has shape {jnp.shape(value)}. Reduce it to one number.")
    return jnp.asarray(value)


def scored_on_host(track: Track, draw: Draw) -> bool:
    """Whether a user's metric must see a split whose length differs by seed, as no program can."""
    return draw.sizes is not None and not metrics.is_built_in(track.metric or track.loss)


class Bound:
    """One run. Everything here is called while tracing."""

    def __init__(self, setting: Setting, pool: Pool, inputs: Inputs, knobs: Traced) -> None:
        self._setting, self._inputs, self._knobs = setting, inputs, knobs
        self._track, self._steps = setting.track, len(inputs.order)
        self._source = dataclasses.replace(source_of(setting.track), pool=pool)
        self._example = self._take(TRAIN, inputs.order[0])
        width = self._example[0].shape[-1]
        self._model = setting.method.model(knobs, inputs=width, outputs=setting.track.outputs)

    def _take(self, part: int, index: jax.Array | slice) -> Examples:
        return self._source.take(self._inputs.draw, part, index)

    def key(self, stream: Stream, number: jax.Array | int | None = None) -> jax.Array:
        """The seed's key for a stream, or for one step of it."""
        key = jax.random.wrap_key_data(self._inputs.keys[stream], impl="threefry2x32")
        return key if number is None else jax.random.fold_in(key, number)

    def initial_weights(self) -> Weights:
        """Where every arm with this model starts."""
        return self._model.init(self.key(Stream.INIT), self._example[0])

    def _apply(self, weights: Weights, key: jax.Array, x: jax.Array, train: bool) -> Forward:
        apply, asked = self._model.apply, self._setting.precision if train else "float32"
        if asked == "bfloat16":
            apply = jaxprs.rewritten(apply, precision.in_bfloat16)
        if self._setting.patches:
            apply = jaxprs.rewritten(apply, convolutions.as_patches)
        with jax.default_matmul_precision(asked):
            return apply(weights, key, x, train)

    def batch(self, step: jax.Array | int, in_range: bool = False) -> Batch:
        """The training batch of a step. Knowing that it is `in_range` saves a few operations."""
        row = step if in_range else step % self._steps
        order = jax.lax.dynamic_index_in_dim(
            self._inputs.order, row, keepdims=False, allow_negative_indices=False
        )
        x, y = self._take(TRAIN, order.astype(jnp.uint32))
        return Batch(x, y, self.key(Stream.MODEL, step))

    def _loss(self, params: Any, state: Any, batch: Batch) -> tuple[jax.Array, Forward]:
        forward = self._apply(Weights(params, state), batch.key, batch.x, train=True)
        outputs = _shaped(forward.outputs, batch.y, self._track, len(batch.x))
        value = _scalar("loss", self._track.loss(outputs, batch.y))
        penalty = self._setting.method.penalty(self._knobs, params, forward.activations)
        return value + _scalar("penalty", penalty), forward._replace(outputs=outputs)

    def _predict(self, weights: Weights, x: jax.Array) -> jax.Array:
        y = self._example[1]
        outputs = self._apply(weights, self.key(Stream.MODEL), x, train=False).outputs
        targets = jax.ShapeDtypeStruct((len(x), *y.shape[1:]), y.dtype)
        return _shaped(outputs, targets, self._track, len(x))

    def _blocks(self, rows: int) -> int:
        x, y = self._example
        labels = 1 if jnp.issubdtype(y.dtype, jnp.floating) else self._track.outputs
        batches = min(_BLOCK_BATCHES, max(1, _BLOCK_NUMBERS // (x.size + y.size * labels)))
        return math.ceil(rows / (batches * max(len(x), self._track.batch_size)))

    def score(self, weights: Weights) -> tuple[jax.Array, jax.Array]:
        """The metric and the loss on the held-out split, both NaN if any output is not finite.

        The model sees a block of rows at a time. The kit's own metrics are means, so only each
        row's value is kept. A user's may be anything, so it gets all the outputs at once. If it
        is `scored_on_host`, those outputs take the metric's place.
        """
        track, draw = self._track, self._inputs.draw
        metric, rows = track.metric or track.loss, draw.length(VALIDATION)
        by_row = [metrics.is_built_in(metric), metrics.is_built_in(track.loss) or bool(draw.sizes)]

        def block(index: jax.Array | slice) -> Any:
            x, y = self._take(VALIDATION, index)
            outputs = self._predict(weights, x)
            each = [
                jax.vmap(function)(outputs[:, None], y[:, None]) if separately else None
                for function, separately in zip((metric, track.loss), by_row, strict=True)
            ]
            finite = jnp.isfinite(outputs).reshape(len(x), -1).all(axis=1)
            return each, finite, () if all(by_row) else (outputs, y)

        def measure(function: Any, each: jax.Array | None, whole: Any) -> jax.Array:
            if each is None:
                return _scalar("metric", function(*whole))
            return jnp.mean(each, where=jnp.arange(rows) < draw.size(VALIDATION))

        with precision.products_in("float32"):
            if (blocks := self._blocks(rows)) == 1:
                each, finite, whole = block(slice(None))
            else:
                index = jnp.arange(blocks * -(-rows // blocks)).reshape(blocks, -1) % rows
                stacked = jax.lax.map(block, index)
                each, finite, whole = jax.tree.map(
                    lambda a: jax.lax.collapse(a, 0, 2)[:rows], stacked
                )
            seen = (
                [self._source.restored(draw, a) for a in whole]
                if in_own_units(track, draw)
                else whole
            )
            # The metric is traced in any case, so that saved runs are keyed on it.
            values = [measure(metric, each[0], seen), measure(track.loss, each[1], whole)]
        if scored_on_host(track, draw):
            values[0] = whole[0]
        # A metric such as accuracy would make a finite score of NaN outputs.
        value, loss = (jnp.where(finite.all(), v, jnp.nan).astype(jnp.float32) for v in values)
        return value, loss

    def learner(self) -> tuple[Learner, Problem]:
        """The arm's learner, and all that it may use."""
        # Step numbers fold into the algorithm's key, so its other uses take numbers past them.
        key = self.key(Stream.ALGORITHM, 2**31 - 1)
        return self._setting.method.learner(self._knobs, key, self._steps), Problem(
            loss=self._loss,
            predict=self._predict,
            batch=self.batch,
            validation=self._take(VALIDATION, slice(None)),
            validation_loss=lambda weights: self.score(weights)[1],
            steps=self._steps,
        )

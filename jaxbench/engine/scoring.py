"""Scoring weights on a held-out split, inside a trace."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.engine import precision
from jaxbench.engine.part import Tree
from jaxbench.learners.losses import Offers, evaluate
from jaxbench.learners.probing import is_a_mean
from jaxbench.spec.errors import InputError
from jaxbench.spec.knobs import calls_model, name_of, parameters_of
from jaxbench.tracks import metrics
from jaxbench.tracks.source import VALIDATION, Draw, Source, rows_of
from jaxbench.tracks.track import Score, Track, in_own_units

_BLOCK_BATCHES = 8
_BLOCK_NUMBERS = 2**16
"""A split is scored a batch at a time, or several if they hold fewer numbers than this."""


class Scores(NamedTuple):
    """The scores of one set of weights. Each is NaN if any output is not finite.

    If a split's length differs by seed, a user's metric holds the outputs, for the host to score.

    Attributes:
        extras: The track's other metrics, if they were asked for.
        layout: The outputs with no rows, if a user's function is given them; otherwise None.
        rows: On the test split, the metric of each row if it is a mean, and else the outputs.
    """

    metric: jax.Array
    loss: jax.Array
    extras: Mapping[str, jax.Array]
    layout: Tree
    rows: jax.Array | None = None


def _packed(outputs: Tree) -> jax.Array:
    return jnp.hstack([a.reshape(len(a), -1) for a in jax.tree.leaves(outputs)])


def unpacked(packed: np.ndarray, layout: Tree) -> Tree:
    """The outputs that a score holds as `[row, number]`, in their own containers and shapes."""
    likes, structure = jax.tree.flatten(layout)
    ends = np.cumsum([math.prod(like.shape[1:]) for like in likes])
    parts = zip(np.split(packed, ends[:-1], axis=1), likes, strict=True)
    return jax.tree.unflatten(structure, [a.reshape(-1, *like.shape[1:]) for a, like in parts])


class Scorer(NamedTuple):
    """A run's held-out split and its model.

    Attributes:
        example: A training batch, `(x, y)`.
        key: For the model's and the loss's noise. It is the same at every point, for every arm.
    """

    track: Track
    source: Source
    draw: Draw
    example: tuple[Tree, Tree]
    key: jax.Array
    params: Tree

    def _in_blocks(self, function: Callable[[jax.Array | slice], Tree], rows: int) -> Tree:
        """`function` of every row's position, a block of them at a time."""
        x, y = self.example
        labels = self.track.outputs if getattr(y, "dtype", float) == jnp.int32 else 1
        input_numbers = sum(array.size for array in jax.tree.leaves(x))
        target_numbers = sum(array.size for array in jax.tree.leaves(y))
        numbers = input_numbers + labels * target_numbers
        batches = min(_BLOCK_BATCHES, max(1, _BLOCK_NUMBERS // numbers))
        blocks = math.ceil(rows / (batches * self.track.batch_size))
        if blocks == 1:
            return function(slice(None))
        block_rows = math.ceil(rows / blocks)
        index = jnp.arange(blocks * block_rows).reshape(blocks, -1) % rows
        stacked = jax.lax.map(function, index)
        return jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2)[:rows], stacked)

    def _require_mean(self, role: str, function: Score, model: Callable[..., Tree]) -> None:
        """A padded split can be scored only a row at a time, or from its outputs on the host."""

        def value(model: Callable[..., Tree], x: Tree, y: Tree) -> jax.Array:
            return evaluate(role, function, Offers(model(x), y, x, model, jax.random.key(0)))

        shapes = jax.eval_shape(model, self.example[0])
        asks = parameters_of(function)
        if "params" in asks or ("key" not in asks and not is_a_mean(value, *self.example, shapes)):
            raise InputError(
                f"The {role} {name_of(function, 'function')} calls the model and is no mean over "
                "rows, but groups or repeated rows give each seed's splits another length. Write "
                "it as f(outputs, y), which sees the whole split."
            )

    def score(
        self, model: Callable[..., Tree], predict: Callable[[Tree], Tree], extras: bool
    ) -> Scores:
        """The scores of `model`. `predict` is the same, with outputs shaped like the targets.

        The model sees a block of rows at a time. The kit's own metrics are means, so only each
        row's value is kept. A user's may be anything, so it gets the whole split at once.
        """
        track = self.track
        draw = self.draw
        rows = self.draw.length(VALIDATION)
        others = dict(track.metrics) if extras else {}
        functions = [track.metric or track.loss, track.loss, *others.values()]
        roles = ["metric", "loss", *(f"metric {name!r}" for name in others)]

        def is_scored_by_row(function: Score, role: str) -> bool:
            if metrics.is_built_in(function):
                return True
            return bool(draw.sizes) and (role == "loss" or calls_model(function))

        by_row = list(map(is_scored_by_row, functions, roles))

        for function, role in zip(functions, roles, strict=True):
            if draw.sizes and role != "loss" and calls_model(function):
                self._require_mean(role, function, model)

        def blockwise(x: Tree, key: jax.Array | None = None, params: Tree = None) -> Tree:
            return self._in_blocks(
                lambda at: model(jax.tree.map(lambda a: a[at], x), key, params), rows_of(x)
            )

        def value(k: int, outputs: Tree, y: Tree, x: Tree) -> jax.Array:
            if roles[k] != "loss" and in_own_units(track, draw, functions[k], outputs, y):
                outputs, y = (self.source.restored(draw, a) for a in (outputs, y))
            offers = Offers(outputs, y, x, blockwise, self.key, self.params)
            return evaluate(roles[k], functions[k], offers)

        def block(index: jax.Array | slice) -> Tree:
            x, y = self.source.take(draw, VALIDATION, index)
            outputs = predict(x)
            alone = jax.tree.map(lambda a: a[:, None], (outputs, y, x))
            row_values = {
                k: jax.vmap(value, (None, 0, 0, 0))(k, *alone)
                for k in range(len(functions))
                if by_row[k]
            }
            if 0 not in row_values and calls_model(functions[0]):
                # It has no outputs to resample, so each row by itself shows its part, if it can.
                with contextlib.suppress(Exception):
                    row_values[0] = jax.vmap(value, (None, 0, 0, 0))(0, *alone)
            finite = [
                jnp.isfinite(a).reshape(len(a), -1).all(axis=1) for a in jax.tree.leaves(outputs)
            ]
            if all(by_row):  # No function needs the outputs, so only their structure is kept.
                outputs = jax.tree.map(lambda _: None, outputs)
            return row_values, finite, outputs

        with precision.products_in("float32"):
            row_values, finite, outputs = self._in_blocks(block, rows)
            x, y = self.source.take(draw, VALIDATION, slice(None))
            real = jnp.arange(rows) < draw.size(VALIDATION)
            # What the host scores is traced in any case, so that saved runs are keyed on it.
            values = [
                jnp.mean(row_values[k], where=real) if by_row[k] else value(k, outputs, y, x)
                for k in range(len(functions))
            ]
        if draw.sizes:
            values = [score if by_row[k] else _packed(outputs) for k, score in enumerate(values)]
        # A metric such as accuracy would make a finite score of NaN outputs.
        all_finite = jnp.stack(finite).all()
        metric, loss, *rest = jax.tree.map(
            lambda v: jnp.where(all_finite, v, jnp.nan).astype(jnp.float32), values
        )
        layout = jax.tree.map(lambda a: jnp.zeros((0, *a.shape[1:])), outputs)
        if 0 in row_values:
            by_rows = row_values[0].reshape(rows)
        elif outputs is None or calls_model(functions[0]):
            by_rows = None
        else:
            by_rows = _packed(outputs)
        return Scores(metric, loss, dict(zip(others, rest, strict=True)), layout, by_rows)

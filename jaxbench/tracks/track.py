"""The `Track`: a learning problem that both arms are trained and scored on."""

import dataclasses
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxbench.spec import catalog, knobs
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.experiment import require_track
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.seeds import Seed, Stream
from jaxbench.tracks import arrays, metrics, references, text
from jaxbench.tracks.checks import as_draw
from jaxbench.tracks.references import Predictor
from jaxbench.tracks.source import ON_HOST, TEST, TRAIN, Draw, Source, Splits

_REFERENCE_ROWS = 20_000


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """Data for each seed, a loss to train on and a metric to judge by.

    Attributes:
        name: Shown in reports.
        draw: From a `numpy.random.Generator` to one seed's `jb.Splits`. Your own runs on the
            host, once for each seed.
        loss: `(outputs, targets) -> scalar`, in JAX.
        metric: Likewise, over a whole split. The loss by default. Where the kit standardises the
            targets for training, it sees them and the outputs in the targets' own units.
        metric_name: Shown in reports.
        higher_is_better: The metric's direction.
        model: The model of arms that bring none: anything that `Arm(model=)` takes.
        outputs: The size of the model's last axis: target columns, classes or tokens.
        epochs: Passes over the training split.
        batch_size: Examples in a step. A pass leaves out its last, incomplete batch.
        references: More predictors `(train_x, train_y, test_x) -> outputs` to report. The names
            `constant` and `linear` replace the built-in ones, which the audit compares with.
        ideal: The best score that any model can expect, if it is known.
        notes: Facts about the data that a report should state.
    """

    name: str
    draw: Callable[[np.random.Generator], Splits]
    loss: Callable[[Any, Any], Any]
    _: dataclasses.KW_ONLY
    metric: Callable[[Any, Any], Any] | None = None
    metric_name: str = "loss"
    higher_is_better: bool = False
    model: ModelSpec = "mlp_tiny"
    outputs: int = 1
    epochs: int = 30
    batch_size: int = 50
    references: Mapping[str, Predictor] = dataclasses.field(default_factory=dict)
    ideal: float | None = None
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("outputs", "epochs", "batch_size"):
            require_count(name, getattr(self, name))
        if not all(map(callable, (self.draw, self.loss, self.metric or self.loss))):
            raise InputError("A track's draw, loss and metric must be functions.")
        if self.higher_is_better and self.metric is None:
            raise InputError("A loss is minimised. Give metric= along with higher_is_better=True.")

    def reference_scores(self, *, seeds: int = 8, seed: int = 0) -> dict[str, float]:
        """Each reference predictor's mean test score, on the seeds that `jb.run` confirms on."""
        require_count("seeds", seeds)
        require_count("seed", seed, least=0)
        scores = [score_references(self, draw_data(self, Seed(seed, n))) for n in range(seeds)]
        return {name: float(np.mean([one[name] for one in scores])) for name in scores[0]}

    @staticmethod
    def named(name: str) -> "Track":
        """A built-in track. Change its fields with `dataclasses.replace`."""
        track: Track = catalog.resolve("track", name, catalog.TRACKS)
        return track

    @classmethod
    def from_arrays(
        cls, x: Any, y: Any, *, task: str | None = None, test: Any = None, **fields: Any
    ) -> Self:
        """A track over arrays, split anew for each seed and standardised from the training rows.

        Args:
            x: Inputs, one example along the first axis.
            y: Numbers to predict, or class labels of any kind.
            task: "regression" (MSE) or "classification" (accuracy); inferred if left out.
            test: A fixed test set `(x, y)`. Otherwise a fifth of the rows, drawn for each seed.
            **fields: Any field of `Track`, such as `epochs` or `model`.
        """
        return cls(
            **_overridden({"name": "arrays", **arrays.from_arrays(x, y, task, test)}, fields)
        )

    @classmethod
    def from_table(
        cls,
        source: Any,
        target: str | int,
        *,
        task: str | None = None,
        test: Any = None,
        group: str | int | None = None,
        time: str | int | None = None,
        drop: Sequence[str | int] = (),
        decimal: str | None = None,
        **fields: Any,
    ) -> Self:
        """A track over a table. Its `notes` say what was inferred, encoded and left out.

        Args:
            source: A CSV, TSV, JSON, JSON Lines or xlsx file, or a pandas DataFrame.
            target: The column to predict, by name or by number (from 0; -1 is the last).
            task: "regression" or "classification"; inferred if left out.
            test: A second table, used as the fixed test set.
            group: A column whose rows must stay in one split, such as a patient.
            time: A column to order by: training rows come first, test rows last.
            drop: Columns not to use as features.
            decimal: "." or ",", for files in which that is ambiguous.
            **fields: Any field of `Track`.
        """
        from jaxbench.tracks import table  # Imports pandas.

        columns = table.Roles(target, group, time, [drop] if isinstance(drop, str) else drop)
        return cls(**_overridden(table.from_table(source, columns, task, test, decimal), fields))

    @classmethod
    def from_text(cls, path: str | os.PathLike[str], *, context: int = 32, **fields: Any) -> Self:
        """Character-level modelling of a text file, scored in nats a character.

        Args:
            path: The file.
            context: The characters in one example.
            **fields: Any field of `Track`.
        """
        return cls(**_overridden(text.from_text(path, context), fields))


def _overridden(found: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A track's fields. A score of the user's own does not keep the usual one's name."""
    own = given.get("metric") or (None if "metric" in found else given.get("loss"))
    return found | ({"metric_name": knobs.name_of(own, "score")} if own else {}) | given


def in_own_units(track: Track, draw: Draw) -> bool:
    """Whether the metric is to see the original targets. Only the MSE can be rescaled instead."""
    return bool(draw.targets) and (track.metric or track.loss) is not metrics.squared_error


def score_outputs(track: Track, draw: Draw, part: int, outputs: np.ndarray) -> float:
    """The reported score of outputs for a whole part, on the host."""
    source, metric, size = source_of(track), track.metric or track.loss, int(draw.size(part))
    pair, unit = (outputs[:size], source.take(draw, part, slice(size))[1]), source.unit(draw)
    if in_own_units(track, draw):
        pair, unit = (source.restored(draw, pair[0]), source.restored(draw, pair[1])), 1.0
    xp = np if metrics.is_built_in(metric) else importlib.import_module("jax.numpy")
    return unit * float(metric(xp.asarray(pair[0], np.float32), xp.asarray(pair[1])))


def prepare(given: object, model: ModelSpec = None, epochs: int | None = None) -> Track:
    """The track that `given` is or names, with an experiment's own model and length."""
    track = require_track(given)
    assert isinstance(track, Track)
    track = track if epochs is None else dataclasses.replace(track, epochs=epochs)
    return track if model is None else dataclasses.replace(track, model=model)


def source_of(track: Track) -> Source:
    """The track's source. A user's own `draw` has one that holds nothing and cannot draw."""
    return track.draw if isinstance(track.draw, Source) else ON_HOST


def draw_data(track: Track, seed: Seed) -> Draw:
    """One seed's data, drawn on the host."""
    if isinstance(track.draw, Source):
        return track.draw.on_host(seed.keys()[Stream.DATA])
    return as_draw(track.draw(seed.generator(Stream.DATA)), track.outputs)


def score_references(
    track: Track, draw: Draw, part: int = TEST, only: str | None = None
) -> dict[str, float]:
    """The score of each reference predictor, fitted on at most 20,000 training rows."""
    source, size = source_of(track), int(draw.size(TRAIN))
    rows = np.linspace(0, size - 1, min(size, _REFERENCE_ROWS)).astype(int)
    x, y = source.take(draw, TRAIN, rows)
    test_x, _ = source.take(draw, part, slice(int(draw.size(part))))
    predictors = references.defaults(x, y, track.outputs) | dict(track.references)
    return {
        name: score_outputs(track, draw, part, np.asarray(predict(x, y, test_x)))
        for name, predict in predictors.items()
        if only in (None, name)
    }

"""The `Sweep` that `jb.sweep` returns, and its folder."""

import dataclasses
import io
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self

import msgspec
import numpy as np

from jaxbench.report import serial
from jaxbench.report.document import Direction, Knobs
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.space import Config, plain_value
from jaxbench.storage import checkpoints, folders

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxbench.models.base import Weights

FILES = ("sweep.json", "sweep.npz")
_SCORES = ("validation", "test", "curves", "steps")


@dataclasses.dataclass(frozen=True)
class SweepRecord:
    """The contents of `sweep.json`. The arrays are beside it, in `sweep.npz`."""

    kind: Literal["sweep"]
    format_version: int
    name: str
    track: str
    metric: str
    metric_direction: Direction
    seed: int
    configs: Sequence[Knobs]


class Origin(NamedTuple):
    """What a sweep knows besides its scores.

    Attributes:
        ids: `[config, seed]`: each run's name in the checkpoints of `folder`.
        retrain: From a configuration's and a seed's position to that run's weights.
    """

    record: SweepRecord | None = None
    metrics: Mapping[str, np.ndarray] = {}
    ids: np.ndarray = np.empty(0, "S1")
    folder: Path | None = None
    retrain: "Callable[[int, int], Weights] | None" = None


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """The scores of every configuration on every seed; NaN where a run diverged.

    Attributes:
        configs: The hyperparameters of each row.
        validation: `[config, seed]`.
        test: `[config, seed]`.
        curves: `[config, seed, point]`: the validation score during training.
        steps: `[point]`: the step after which each point was taken, at the track's batch size.
        probes: `[config, seed, ...]` for each probe that has one shape in all runs. For optax
            arms, "loss" is the training loss at every step.

    >>> grid = jb.sweep("tabular", jb.Arm(optax.adam), seeds=2, epochs=2, out="grid")
    >>> list(jb.load("grid").to_frame())
    ['config', 'seed', 'cfg_learning_rate', 'validation', 'test']
    >>> grid.weights(config=0, seed=1).params["Dense_0"]["kernel"].shape
    (10, 64)
    """

    configs: Sequence[Config]
    validation: np.ndarray
    test: np.ndarray
    curves: np.ndarray
    steps: np.ndarray
    probes: Mapping[str, np.ndarray]

    _origin: ClassVar[Origin] = Origin()  # Not a field, so that a sweep unpacks into six.

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_origin": self._origin._replace(retrain=None)}

    @property
    def metrics(self) -> Mapping[str, np.ndarray]:
        """`[config, seed]`: the test value of each of the track's extra metrics."""
        return self._origin.metrics

    def to_frame(self, curves: bool = False) -> "pd.DataFrame":
        """One row for each run, or with `curves` for each point of its learning curve."""
        import pandas as pd

        shape = self.curves.shape if curves else self.curves.shape[:2]
        config, seed, *point = np.indices(shape).reshape(len(shape), -1)
        knobs = pd.DataFrame(list(self.configs), range(len(self.configs))).add_prefix("cfg_")
        columns = {"config": config, "seed": seed, **knobs.iloc[config].reset_index(drop=True)}
        if curves:
            return pd.DataFrame(
                columns | {"step": self.steps[*point], "validation": self.curves.ravel()}
            )
        scores = {"validation": self.validation, "test": self.test}
        scores |= {f"test_{name}": values for name, values in self.metrics.items()}
        return pd.DataFrame(columns | {name: values.ravel() for name, values in scores.items()})

    def figures(self) -> "dict[str, Figure]":
        """The learning curves, and the score against each knob that varies, by name."""
        from jaxbench.report import sweep_plots

        record = self._origin.record
        higher = bool(record and record.metric_direction == "higher is better")
        metric = record.metric if record else "score"
        return sweep_plots.of(self.configs, self.curves, self.steps, metric, higher)

    def weights(self, config: int = 0, seed: int = 0) -> "Weights":
        """A run's final weights, by position. With no folder to read, that run is trained again."""
        from jaxbench.storage.engine_runs import EngineRuns

        require_count("config", config, least=0, most=len(self.configs) - 1)
        require_count("seed", seed, least=0, most=self.test.shape[1] - 1)
        _, _, ids, folder, retrain = self._origin
        if folder:
            saved = EngineRuns.beside(folder).weights(ids[config, seed].decode())
            if saved:
                return saved
        if retrain is None:
            raise InputError("This sweep's weights were not kept. Run it again with out=.")
        return retrain(config, seed)

    def _with(self, origin: Origin) -> Self:
        object.__setattr__(self, "_origin", origin)
        return self


def save(sweep: Sweep, folder: str | os.PathLike[str]) -> None:
    """Write a sweep's files. A different sweep that is there moves to `earlier/`."""
    origin = sweep._origin
    arrays = io.BytesIO()
    columns = {name: getattr(sweep, name) for name in _SCORES}
    columns |= {f"probe:{name}": values for name, values in sweep.probes.items()}
    columns |= {f"metric:{name}": values for name, values in origin.metrics.items()}
    checkpoints.write(arrays, columns | {"ids": origin.ids[..., None].view(np.uint8)})
    record = json.dumps(serial.strict(origin.record), indent=1) + "\n"

    def is_same(place: Path) -> bool:
        ids = checkpoints.load(place / FILES[1], "ids".__eq__)
        return ids is not None and ids["ids"].tobytes() == origin.ids.tobytes()

    folders.write(Path(folder), {FILES[1]: arrays.getvalue(), FILES[0]: record}, is_same)


def restore(stored: serial.Json, folder: Path) -> Sweep:
    """The sweep whose `sweep.json` holds `stored`."""
    record = msgspec.convert(stored, SweepRecord)
    columns = checkpoints.load(folder / FILES[1], lambda name: True)
    if columns is None or len(columns["test"]) != len(record.configs):
        raise InputError(f"{folder / FILES[1]} is missing or damaged. Run the same sweep again.")
    configs = [{k: plain_value(k, v) for k, v in config.items()} for config in record.configs]
    ids = columns["ids"].view(f"S{columns['ids'].shape[-1]}")[..., 0]
    origin = Origin(record, checkpoints.under("metric:", columns), ids, folder)
    validation, test, curves, steps = (columns[name].copy() for name in _SCORES)
    probes = checkpoints.under("probe:", columns)
    return Sweep(configs, validation, test, curves, steps, probes)._with(origin)

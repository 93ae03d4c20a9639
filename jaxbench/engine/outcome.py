"""What the engine is asked for, and what it gives back."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbench.engine.run import Carry
from jaxbench.models.base import Weights
from jaxbench.spec.experiment import Arm
from jaxbench.spec.seeds import Seed
from jaxbench.spec.space import Config

_PROBE, _WEIGHT = "probe:", "weight:"


class Job(NamedTuple):
    """One run to train."""

    arm: Arm
    config: Config
    seed: Seed


class Outcome(NamedTuple):
    """One trained run. Scores are in the track's reported units, and NaN if the run diverged.

    `run_id` names the run in a checkpoint folder, and is empty if there is none.
    """

    validation: float
    validation_loss: float
    test: float
    curve: np.ndarray
    probes: Mapping[str, np.ndarray]
    seconds: float
    run_id: str


def stacked_probes(runs: Sequence[Outcome]) -> dict[str, np.ndarray]:
    """`[run, ...]` for each probe, less any whose shape depends on a knob such as a width."""
    return {
        name: np.stack([run.probes[name] for run in runs])
        for name, first in runs[0].probes.items()
        if all(name in run.probes and run.probes[name].shape == first.shape for run in runs)
    }


def columns(
    carry: Carry, rows: np.ndarray, units: Sequence[float], seconds: float, weights: bool
) -> dict[str, np.ndarray]:
    """The used `rows` of a finished chunk, as named arrays with one row for each run."""

    def scores(array: Any) -> np.ndarray:
        values = (np.asarray(array)[rows].T * np.asarray(units)).T
        return np.where(np.isfinite(values), values, np.nan)

    named = {_PROBE + name: p for name, p in (carry.step_probes | carry.final_probes).items()}
    if weights:
        for path, leaf in jax.tree.leaves_with_path(carry.weights):
            named[_WEIGHT + json.dumps([_step(entry) for entry in path])] = leaf
    return {
        "curve": scores(carry.curve),
        "validation_loss": scores(carry.validation_loss),
        "test": scores(carry.test),
        "seconds": np.full(len(rows), seconds / len(rows)),
        **{name: np.asarray(array)[rows] for name, array in named.items()},
    }


def outcomes(table: Mapping[str, np.ndarray], run_ids: Sequence[str]) -> list[Outcome]:
    """The runs in the result of `columns`."""
    probes = {k.removeprefix(_PROBE): v for k, v in table.items() if k.startswith(_PROBE)}
    return [
        Outcome(
            validation=float(table["curve"][row, -1]),
            validation_loss=float(table["validation_loss"][row]),
            test=float(table["test"][row]),
            curve=table["curve"][row],
            probes={name: values[row] for name, values in probes.items()},
            seconds=float(table["seconds"][row]),
            run_id=run_id,
        )
        for row, run_id in enumerate(run_ids)
    ]


def _step(entry: Any) -> Any:
    """One step of a path as JSON: a list for a position in a sequence, else the key or name."""
    if isinstance(entry, jax.tree_util.SequenceKey):
        return [entry.idx]
    key = entry.key if hasattr(entry, "key") else entry.name
    return key if isinstance(key, int | str) else str(key)


def _nest(leaves: list[tuple[list[Any], np.ndarray]]) -> Any:
    if not leaves[0][0]:
        return leaves[0][1]
    groups: dict[str, list[tuple[list[Any], np.ndarray]]] = {}
    for path, leaf in leaves:
        groups.setdefault(json.dumps(path[0]), []).append((path[1:], leaf))
    children = [(json.loads(step), _nest(group)) for step, group in groups.items()]
    if isinstance(children[0][0], list):
        placed = {step[0]: child for step, child in children}
        return [placed.get(position, ()) for position in range(max(placed) + 1)]
    return dict(children)


def weights_in(table: Mapping[str, np.ndarray], row: int) -> Weights:
    """One run's weights from the result of `columns`, as nested dicts and lists."""
    leaves = [
        (json.loads(name.removeprefix(_WEIGHT)), array[row])
        for name, array in table.items()
        if name.startswith(_WEIGHT)
    ]
    tree = _nest(leaves) if leaves else {}
    return Weights(tree.get("params", {}), tree.get("state", {}))

"""Runs as the named arrays of a checkpoint, each with a row for every run."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxbench.models.base import Tree, Weights
from jaxbench.models.frozen import path_name
from jaxbench.spec.runs import Runs
from jaxbench.storage.checkpoints import Columns, under

WEIGHT = "weight:"
_PROBE = "probe:"
_METRIC = "metric:"
_STATE = "state:"
_SCORES = ("curves", "validation_loss", "test", "seconds")

_PathStep: TypeAlias = list[int] | int | str
"""One step of a leaf's path, as it is stored in JSON."""


class UnfinishedRuns(NamedTuple):
    """Runs part of the way through: their states, and what they have recorded so far."""

    state: list[np.ndarray]
    curves: np.ndarray
    probes: dict[str, np.ndarray]
    seconds: np.ndarray


def _prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Columns:
    return {prefix + name: array for name, array in arrays.items()}


def of_runs(runs: Runs, weights: Weights | None) -> Columns:
    """Finished runs, with their final weights if those are kept."""
    paths = jax.tree.leaves_with_path(weights)
    leaves = {json.dumps([_step(entry) for entry in path]): leaf for path, leaf in paths}
    scores = {name: getattr(runs, name) for name in _SCORES}
    if runs.blocks is not None:
        scores["blocks"] = runs.blocks
    named = _prefixed(_PROBE, runs.probes) | _prefixed(_METRIC, runs.metrics)
    return scores | named | _prefixed(WEIGHT, leaves)


def of_frozen(arrays: Mapping[str, np.ndarray], like: Weights) -> Columns:
    """Frozen weights, under the paths at which `like` holds None for them."""
    paths = (path for path, _ in jax.tree.leaves_with_path(like, is_leaf=lambda leaf: leaf is None))
    named = {path_name(path): json.dumps([_step(entry) for entry in path]) for path in paths}
    return {named[name]: array for name, array in arrays.items()}


def to_runs(columns: Columns, ids: np.ndarray) -> Runs:
    """The reverse of `of_runs`."""
    probes = under(_PROBE, columns)
    metrics = under(_METRIC, columns)
    curves, loss, test, seconds = (columns[name] for name in _SCORES)
    return Runs(curves, loss, test, seconds, ids, probes, metrics, blocks=columns.get("blocks"))


def of_progress(progress: UnfinishedRuns) -> Columns:
    """Unfinished runs."""
    state = {str(number): leaf for number, leaf in enumerate(progress.state)}
    scores = {"curves": progress.curves, "seconds": progress.seconds}
    return scores | _prefixed(_PROBE, progress.probes) | _prefixed(_STATE, state)


def to_progress(columns: Columns) -> UnfinishedRuns:
    """The reverse of `of_progress`."""
    state = list(under(_STATE, columns).values())
    return UnfinishedRuns(state, columns["curves"], under(_PROBE, columns), columns["seconds"])


def _step(entry: Any) -> _PathStep:
    """One step of a path as JSON: a list for a position in a sequence, else the key or name."""
    if isinstance(entry, jax.tree_util.SequenceKey):
        return [entry.idx]
    key = entry.key if hasattr(entry, "key") else entry.name
    return key if isinstance(key, int | str) else str(key)


def _nest(leaves: list[tuple[list[_PathStep], np.ndarray]]) -> Tree:
    if not leaves[0][0]:
        return leaves[0][1]
    groups: dict[str, list[tuple[list[_PathStep], np.ndarray]]] = {}
    for path, leaf in leaves:
        groups.setdefault(json.dumps(path[0]), []).append((path[1:], leaf))
    children = [(json.loads(step), _nest(group)) for step, group in groups.items()]
    if isinstance(children[0][0], list):
        placed = {step[0]: child for step, child in children}
        return [placed.get(position, ()) for position in range(max(placed) + 1)]
    return dict(children)


def to_weights(columns: Columns, row: int, frozen: Columns) -> Weights:
    """One run's weights, the `frozen` ones included, as nested dicts and lists."""
    trained = {path: array[row] for path, array in under(WEIGHT, columns).items()}
    leaves = [(json.loads(path), array) for path, array in (trained | frozen).items()]
    tree = _nest(leaves) if leaves else {}
    return Weights(tree.get("params", {}), tree.get("state", {}))

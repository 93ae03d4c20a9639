"""One call: some runs of one program, from their inputs to their results.

Unless the runs are long, the host makes three dispatches and waits only for the final scores.
"""

import dataclasses
import itertools
import threading
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxbench.engine import windows
from jaxbench.engine.backend import Backend
from jaxbench.engine.batching import Executable
from jaxbench.engine.feed import Feed
from jaxbench.engine.part import Tree
from jaxbench.engine.program import Pieces, Program
from jaxbench.engine.scoring import Scores, unpacked
from jaxbench.engine.slots import Slots
from jaxbench.models.base import Weights
from jaxbench.spec.budget import Budget
from jaxbench.spec.events import Listener, RunsTrained
from jaxbench.spec.runs import Runs
from jaxbench.spec.seeds import Seeds
from jaxbench.storage.columns import UnfinishedRuns
from jaxbench.storage.engine_runs import EngineRuns
from jaxbench.tracks import luck
from jaxbench.tracks.source import TEST, VALIDATION, Draw
from jaxbench.tracks.track import Score, Track, in_units_of_training, score_outputs


class Call(NamedTuple):
    """Runs that fit in the slots of `program`, all saved at `step` or else not begun."""

    program: Program
    feed: Feed
    seeds: Seeds
    knobs: Mapping[str, np.ndarray]
    ids: np.ndarray
    step: int
    keeps_best: bool = False


class CallContext(NamedTuple):
    """What the calls of one request share.

    With `blocking`, each call also finds what each block of test rows added to its scores.
    """

    track: Track
    backend: Backend
    store: EngineRuns | None
    keep_weights: bool
    stop: threading.Event
    listener: Listener
    blocking: luck.Blocking | None = None


def _pieces(budget: Budget, step: int, length: int) -> Iterator[tuple[int, int]]:
    """The steps of each dispatch after `step`. None crosses a mark."""
    for begin, end in budget.stretches:
        yield from itertools.pairwise([*range(max(begin, step), end, length), end])


class _Ending(NamedTuple):
    """What the last weights give, on the host. Scores are in the units that were trained in."""

    units: np.ndarray
    loss: np.ndarray
    test: Scores
    probes: dict[str, np.ndarray]
    weights: Weights | None


def _unflatten(executable: Executable, leaves: list[jax.Array]) -> Tree:
    return jax.tree.unflatten(jax.tree.structure(executable.part.result), leaves)


def _end(call: Call, slots: Slots, context: CallContext, loss: Tree, final: Tree) -> _Ending:
    weights, probes = final
    test = _unflatten(call.program.test, slots.apply(call.program.test, weights, TEST))
    test = test if context.blocking else test._replace(rows=None)
    kept = weights if context.keep_weights and context.store else None
    return _Ending(*slots.fetch((slots.units, loss, test, probes, kept)))


def _at_once(
    call: Call, train: Executable, slots: Slots, context: CallContext
) -> tuple[UnfinishedRuns, _Ending]:
    started = time.perf_counter()
    runs = len(call.seeds)
    leaves = slots.apply(train, slots.apply(call.program.initialise))
    curves, loss, probes, final = _unflatten(train, leaves)
    ending = _end(call, slots, context, loss, final)
    curves, probes = slots.fetch((curves, probes))
    context.listener(RunsTrained(runs))
    seconds = np.full(runs, (time.perf_counter() - started) / runs)
    return UnfinishedRuns([], curves, probes, seconds), ending


class _Measured:
    """What long runs have measured so far, on the host."""

    def __init__(self, call: Call, saved: UnfinishedRuns | None) -> None:
        runs = len(call.seeds)
        shapes = call.program.run.step.result
        score = call.program.run.validate.result[0]
        blank = {
            name: np.empty((runs, 0, *shape.shape), shape.dtype) for name, shape in shapes.items()
        }
        so_far = saved or UnfinishedRuns(
            [], np.empty((runs, 0, *score.shape), np.float32), blank, np.zeros(runs)
        )
        self.curves = [so_far.curves]
        self.probes = {name: [values] for name, values in so_far.probes.items()}
        self._seconds = so_far.seconds
        self._started = time.perf_counter()

    def progress(self, state: list[np.ndarray]) -> UnfinishedRuns:
        """All that has been measured so far, together with `state`."""
        probes = {name: np.concatenate(pieces, axis=1) for name, pieces in self.probes.items()}
        spent = (time.perf_counter() - self._started) / len(self._seconds)
        return UnfinishedRuns(
            state, np.concatenate(self.curves, axis=1), probes, self._seconds + spent
        )


class _Best:
    """Each run's loss, weights and probes at the best point of its curve so far, on the host."""

    def __init__(self, call: Call, track: Track, units: Tree, leaves: list[np.ndarray]) -> None:
        self._call = call
        self._track = track
        self.leaves = leaves
        self._units = call.feed.source.scale * np.asarray(units, np.float64)

    def offer(self, curves: np.ndarray, leaves: list[np.ndarray]) -> None:
        """Keep `leaves` for the runs whose latest point is better than all their earlier ones."""
        track = self._track
        metric = self._track.metric or self._track.loss
        scores = _in_reported_units(self._call, track, metric, VALIDATION, curves, self._units)
        errors = np.nan_to_num(-scores if track.higher_is_better else scores, nan=np.inf)
        better = errors.argmin(axis=1) == errors.shape[1] - 1
        self.leaves = [
            np.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old)
            for new, old in zip(leaves, self.leaves or leaves, strict=True)
        ]


def _in_pieces(
    call: Call, pieces: Pieces, slots: Slots, context: CallContext
) -> tuple[UnfinishedRuns, _Ending] | None:
    program = call.program
    store = context.store
    budget = call.feed.budget
    saved = store.progress(call.ids) if store and call.step else None
    measured = _Measured(call, saved)
    step = call.step if saved else 0
    count = len(jax.tree.leaves(program.run.step.state))  # The best point is saved after these.
    kept = saved.state[count:] if saved else []
    best = _Best(call, context.track, slots.fetch(slots.units), kept)
    spans = list(_pieces(budget, step, program.plan.length))
    streamed = None
    if call.feed.source.stream:
        slots.feed(windows.of_runs(call.feed, call.seeds.each(), (0, 1)))  # To initialise with.
        streamed = windows.ahead(call.feed, call.seeds.each(), spans)
    if saved:
        state = slots.send(saved.state[:count])
    else:
        state = slots.apply(pieces.start, slots.apply(program.initialise))
    share = len(call.seeds) / budget.steps
    pause = context.backend.choices.save_every
    next_save = time.perf_counter() + pause
    context.listener(RunsTrained(share * step))
    for begin, end in spans:
        if streamed:
            slots.feed(next(streamed))
        state, probes = slots.advance(pieces.advance, state, begin, end)
        for name, values in zip(sorted(measured.probes), slots.fetch(probes), strict=True):
            measured.probes[name].append(values[:, : end - begin])
        jax.block_until_ready(state)
        if end in budget.marks:
            final = _unflatten(pieces.finish, slots.apply(pieces.finish, state))
            metric, loss, *_ = _unflatten(pieces.validate, slots.apply(pieces.validate, final[0]))
            measured.curves.append(slots.fetch(metric)[:, None])
            if call.keeps_best:
                curves = np.concatenate(measured.curves, axis=1)
                best.offer(curves, slots.fetch(jax.tree.leaves((loss, final))))
        context.listener(RunsTrained(share * (end - begin)))
        now = time.perf_counter()
        stopping = context.stop.is_set()
        if end < budget.steps and store and (stopping or now >= next_save):
            store.save_progress(
                call.ids, end, measured.progress([*slots.fetch(state), *best.leaves])
            )
            # Saving a large state takes at most a tenth of the time.
            next_save = now + max(pause, 10 * (time.perf_counter() - now))
        if end < budget.steps and stopping:
            return None
    if call.keeps_best:
        loss, final = jax.tree.unflatten(jax.tree.structure((loss, final)), slots.send(best.leaves))
    ending = _end(call, slots, context, loss, final)
    return measured.progress([]), ending


def _in_reported_units(
    call: Call, track: Track, function: Score, part: int, values: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """`[run, point]` scores, in the track's reported units.

    A compiled program cannot give a user's metric a split whose length differs by seed. In that
    case `values` holds the model's outputs, and they are scored here on the host.
    """
    if values.ndim > 2:
        run = call.program.run
        layout = (run.test if part == TEST else run.validate).result.layout

        def score(draw: Draw, outputs: np.ndarray) -> float:
            if not np.isfinite(outputs).all():
                return np.nan
            return score_outputs(track, draw, part, unpacked(outputs, layout), function)

        scores = []
        for seed, outputs_by_point in zip(call.seeds.each(), values, strict=True):
            draw = call.feed.data.draw(seed)
            scores.append([score(draw, outputs) for outputs in outputs_by_point])
        values = np.array(scores)
    elif in_units_of_training(track, call.feed.shapes.draw, function):
        values = values * units[:, None]
    return np.where(np.isfinite(values), values, np.nan).astype(float)


def _reported(call: Call, track: Track, progress: UnfinishedRuns, ending: _Ending) -> Runs:
    """The runs, with their scores in the track's reported units."""
    units = call.feed.source.scale * ending.units.astype(np.float64)
    metric = track.metric or track.loss

    def with_test(function: Score, values: Tree) -> np.ndarray:
        return _in_reported_units(call, track, function, TEST, values[:, None], units)[:, 0]

    points = np.unique(call.feed.budget.marks, return_inverse=True)[1]
    curves = _in_reported_units(call, track, metric, VALIDATION, progress.curves, units)[:, points]
    loss = np.where(np.isfinite(ending.loss), ending.loss * units, np.nan)
    test = with_test(metric, ending.test.metric)
    extras = {name: with_test(f, ending.test.extras[name]) for name, f in track.metrics.items()}
    # A probe from `finish` keeps its name, and the steps' probe of that name is kept beside it.
    probes = {
        f"{name}_by_step" if name in ending.probes else name: values
        for name, values in progress.probes.items()
    }
    return Runs(curves, loss, test, progress.seconds, call.ids, probes | ending.probes, extras)


def _blocks(call: Call, context: CallContext, ending: _Ending) -> np.ndarray | None:
    """`[run, block]`: what each block of test rows added to each run's score."""
    track = context.track
    if not context.blocking or ending.test.rows is None:
        return None
    parts = np.full((len(call.seeds), luck.BLOCKS), np.nan)
    for k, (seed, rows) in enumerate(zip(call.seeds.each(), ending.test.rows, strict=True)):
        if not np.isfinite(rows).all():
            continue
        draw = call.feed.data.draw(seed)
        blocks = context.blocking(draw)
        if rows.ndim == 1:
            parts[k] = luck.parts_of_mean(rows, blocks)
        else:
            outputs = unpacked(rows, call.program.run.test.result.layout)
            parts[k] = luck.parts_of_metric(track, draw, outputs, blocks, seed)
    if in_units_of_training(track, call.feed.shapes.draw, track.metric or track.loss):
        parts *= call.feed.source.scale * ending.units.astype(np.float64)[:, None]
    return parts


def train_call(call: Call, context: CallContext) -> Runs | None:
    """The call's results; None if it was asked to stop, in which case its progress is saved."""
    train = call.program.train
    slots = Slots(call.program, call.seeds, call.knobs, call.feed, context.backend)
    if isinstance(train, Pieces):
        trained = _in_pieces(call, train, slots, context)
    else:
        trained = _at_once(call, train, slots, context)
    if trained is None:
        return None
    progress, ending = trained
    runs = _reported(call, context.track, progress, ending)
    runs = dataclasses.replace(runs, blocks=_blocks(call, context, ending))
    if context.store:
        frozen = call.feed.frozen
        if frozen and ending.weights:
            context.store.save_frozen(
                runs.ids[0], frozen.fingerprint, frozen.arrays, ending.weights
            )
        context.store.save_finished(runs, ending.weights)
    return runs

"""Who listens to an experiment's events: the terminal, its folder, TensorBoard and the user."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from jaxbench.progress import status, tensorboard, terminal
from jaxbench.progress.run_counts import Tally
from jaxbench.spec import events
from jaxbench.spec.errors import InputError, summary
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.space import Config

T = TypeVar("T")

_TICK_SECONDS = 30.0


class FinishedRun(NamedTuple):
    """What `on_run` is given. It holds no test score, since that must not steer a search.

    Attributes:
        seed: Its number, among the tuning seeds if it is `tuning` and else among the tested ones.
        curve: Its validation score after each of `steps`; NaN once it has diverged.
        validation: The score that it is ranked by.
        resumed: Whether it was read from the output folder, and not trained.

    >>> seen = []
    >>> _ = jb.sweep("tabular", jb.Arm(optax.adam), seeds=1, epochs=2, on_run=seen.append)
    >>> seen[0].arm, seen[0].seed, len(seen[0].curve)
    ('adam', 0, 4)
    """

    arm: str
    knobs: Config
    seed: int
    curve: np.ndarray
    steps: tuple[int, ...]
    validation: float
    tuning: bool
    track: str
    resumed: bool


OnRun = Callable[[FinishedRun], object]


class Watch(NamedTuple):
    """Who else is told of each run.

    Attributes:
        on_run: A function that is given each `jb.FinishedRun`, one at a time, as it ends.
        tensorboard: A folder for event files of every run's validation curve.
    """

    on_run: OnRun | None = None
    tensorboard: str | os.PathLike[str] | None = None


def _finished_runs(event: events.RunsEnded, names: Mapping[AnyArm, str]) -> Iterator[FinishedRun]:
    track, jobs, runs, steps, resumed = event
    name = names.get(jobs.arm, "arm")
    steps = tuple(steps or range(1, 1 + runs.curves.shape[1]))
    by_run = zip(
        jobs.seeds.numbers.tolist(), runs.curves.copy(), runs.validation.tolist(), strict=True
    )
    for k, (seed, curve, score) in enumerate(by_run):
        yield FinishedRun(
            name, jobs.configs[k], seed, curve, steps, score, jobs.seeds.tuning, track, resumed
        )


def _guarded(listener: Callable[[T], object], name: str) -> Callable[[T], None]:
    """A listener that fails is dropped with a warning, so that the training is not lost."""
    failed = False

    def listen(event: T) -> None:
        nonlocal failed
        try:
            if not failed:
                listener(event)
        except Exception as error:
            failed = True
            warnings.warn(
                f"{name} failed, and is left out from now on: {summary(error)}", stacklevel=1
            )

    return listen


@contextlib.contextmanager
def watched(
    out: Path | None = None, watch: Watch | None = None, at_once: bool = False
) -> Iterator[events.Listener]:
    """One listener that passes each event on to all the others, one event at a time.

    They also get a tick now and then while nothing happens.

    Away from a terminal, quick work prints no progress unless it is wanted `at_once`.
    """
    on_run, board = watch or Watch()
    if not (on_run is None or callable(on_run)):
        raise InputError("on_run must be a function, which is given each finished run.")
    tally = Tally()
    lock = threading.RLock()
    stop = threading.Event()
    names: dict[AnyArm, str] = {}
    with contextlib.ExitStack() as stack:
        show, remind = stack.enter_context(terminal.display(tally, at_once))
        listeners: list[events.Listener] = [tally, show]
        ticks = [remind]
        of_runs = [_guarded(on_run, "on_run")] if on_run else []
        if board is not None:
            writer = tensorboard.Writer(Path(board))
            of_runs.append(_guarded(lambda run: writer.trial(**run._asdict()), "TensorBoard"))
            listeners.append(_guarded(writer, "TensorBoard"))
        if out is not None:
            log = stack.enter_context(status.logging(out, tally))
            of_runs.append(lambda run: log.run(**run._asdict()))
            listeners.append(log)
            ticks.append(log.tick)

        def listen(event: events.Event) -> None:
            with lock:
                if isinstance(event, events.Planned):
                    names.update(event.names)
                if of_runs and isinstance(event, events.RunsEnded):
                    for run in _finished_runs(event, names):
                        for run_listener in of_runs:
                            run_listener(run)
                for listener in listeners:
                    listener(event)

        def keep_ticking() -> None:
            while not stop.wait(_TICK_SECONDS):
                with lock:
                    for tick in ticks:
                        tick()

        ticker = threading.Thread(target=keep_ticking, name="jaxbench-ticks", daemon=True)
        ticker.start()
        stack.callback(ticker.join)
        stack.callback(stop.set)
        yield listen

"""Treating a value that the user's code rejects as a failed run, and not as a crash.

A search goes many decades beyond the starting ranges, where the user never promised that their
code works. An error that no value of the ranges avoids is a real one, and is raised.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from jaxbench.spec import errors
from jaxbench.spec.runner import Runner
from jaxbench.spec.runs import AnyArm, Configs, Jobs, Runs, Train
from jaxbench.spec.space import Config, Log, Space, config_key, ranges
from jaxbench.tuning import spaces

T = TypeVar("T")


class Failure(NamedTuple):
    """A configuration that could not be trained, and the error's message."""

    config: Config
    reason: str


def _attempts(space: Space, config: Config) -> Iterator[Config]:
    """`config` with its ranges at their middle, and then with one at a time moved away from it."""
    axes = ranges(space)
    middle = {**config, **spaces.middle(axes)}
    yield middle
    for name, axis in axes.items():
        values = list(axis.start())
        if isinstance(axis, Log):
            values += [axis.clip(middle[name] * 10.0**step) for step in range(-6, 7, 2)]  # type: ignore[operator]
        yield from ({**middle, name: value} for value in values if value != middle[name])


def first_accepted(attempt: Callable[[Config], T], space: Space, config: Config) -> T:
    """The result of `attempt` on the listed values of `config`, and any ranges that it accepts.

    If it accepts none, its error at the middle of the starting ranges is raised.
    """
    attempts = _attempts(space, config)
    try:
        return attempt(next(attempts))
    except Exception:
        for other in attempts:
            with contextlib.suppress(Exception):
                return attempt(other)
        raise


class Tolerant:
    """Trains on a runner, but fails a run whose ranges' values raise an error, and carries on.

    It also refuses to train more than `most` runs in all.

    Attributes:
        failures: Each arm's failed runs so far, whether they raised or the runner failed them.
        left: How many more runs it may train.
    """

    def __init__(self, runner: Runner, spaces: Mapping[AnyArm, Space], most: float) -> None:
        self.failures: dict[AnyArm, list[Failure]] = {arm: [] for arm in spaces}
        self._runner = runner
        self._spaces = spaces
        self.left = most
        self._lock = threading.Lock()
        self._examples: dict[object, Runs] = {}

    def train(self, stage: str, keep_weights: bool, requests: Sequence[Jobs]) -> list[Runs]:
        """The runs of each request."""
        train = functools.partial(self._runner.train, stage, keep_weights=keep_weights)
        self._spend(sum(map(len, requests)))
        results = None
        with contextlib.suppress(*() if self._runner.can.separate_runs else [Exception]):
            results = train(requests)
        results = results or [self._by_halves(jobs, train) for jobs in requests]
        for jobs, runs in zip(requests, results, strict=True):
            self.failures[jobs.arm] += [
                Failure(jobs.configs[k], why) for k, why in runs.errors.items()
            ]
        return results

    def _spend(self, runs: int) -> None:
        with self._lock:
            self.left -= runs
            if self.left < 0:
                raise errors.InputError(
                    "Tuning needs more runs than max_runs allows. Raise it, or start the ranges "
                    "nearer their best values. With out=, the finished runs are kept."
                )

    def _by_halves(self, jobs: Jobs, train: Train) -> Runs:
        """Halve the jobs until each error is traced to one run."""
        try:
            return train([jobs])[0]
        except Exception as error:
            is_the_machines = isinstance(error, errors.MachineError | MemoryError | OSError)
            if is_the_machines or not ranges(self._spaces[jobs.arm]):
                raise
            reason = errors.summary(error)
        if len(jobs) > 1:
            halves = np.array_split(np.arange(len(jobs)), 2)
            return Runs.join([self._by_halves(jobs.take(rows), train) for rows in halves])
        return self._example(jobs, train).failed(reason)

    def _example(self, job: Jobs, train: Train) -> Runs:
        """A run on the job's seed and listed values, which shows that its ranges are at fault."""
        space = self._spaces[job.arm]
        config = job.configs[0]
        listed = {name: value for name, value in config.items() if name not in ranges(space)}
        key = job.arm, config_key(listed), job.seeds[0]
        if key not in self._examples:
            self._examples[key] = first_accepted(
                lambda other: train([Jobs(job.arm, Configs.of([other]), job.seeds)])[0],
                space,
                config,
            )
        return self._examples[key]

"""Carrying searches out, and keeping the runs that they asked for."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from jaxbench.spec.runs import AnyArm, Configs, Jobs, Runs, Train
from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import Config
from jaxbench.tuning import search
from jaxbench.tuning.search import Request, Score, Search, Stage, Trial

T = TypeVar("T")


def _key(config: Config, seed: int) -> object:
    return seed, frozenset(config.items())


def _finite_or_worst(values: np.ndarray) -> list[float]:
    return list(np.where(np.isfinite(values), values, math.inf).tolist())


class Logbook:
    """One arm's runs on the tuning seeds, or on the tested ones. None is trained twice."""

    def __init__(self, arm: AnyArm, root: int, tuning: bool, higher_is_better: bool) -> None:
        self._arm = arm
        self._root = root
        self._tuning = tuning
        self._sign = -1 if higher_is_better else 1
        self._rows: dict[object, int] = {}
        self._requests: list[Request] = []
        self._scores: list[Score] = []
        self._parts: list[Runs] = []

    def __len__(self) -> int:
        return len(self._scores)

    def new_jobs(self, requests: Sequence[Request]) -> Jobs:
        """The jobs of the requests that are not trained yet. Their runs must be added next."""
        for request in requests:
            key = _key(request.config, request.seed)
            if key not in self._rows:
                self._rows[key] = len(self._requests)
                self._requests.append(request)
        new = self._requests[len(self) :]
        seeds = Seeds.of(self._root, (request.seed for request in new), self._tuning)
        return Jobs(self._arm, Configs.of([request.config for request in new]), seeds)

    def add(self, runs: Runs) -> None:
        """Take in the runs of the last new jobs."""
        errors = _finite_or_worst(self._sign * runs.validation)
        self._scores += map(Score, errors, _finite_or_worst(runs.validation_loss))
        self._parts.append(runs)

    def row(self, config: Config, seed: int) -> int:
        """A run's position in `runs`."""
        return self._rows[_key(config, seed)]

    def score(self, request: Request) -> Score:
        """The result of a request whose run has been added."""
        return self._scores[self.row(request.config, request.seed)]

    def runs(self) -> Runs:
        """All of them, in the order in which they were asked for."""
        return Runs.join(self._parts) if self._parts else Runs.none()

    def trials(self) -> tuple[Trial, ...]:
        """The runs by configuration, as a report lists them."""
        runs = self.runs()
        rows: dict[tuple[object, Stage], list[int]] = {}
        for row, request in enumerate(self._requests):
            rows.setdefault((_key(request.config, 0), request.stage), []).append(row)
        validation = runs.validation.tolist()
        losses = runs.validation_loss.tolist()
        trials = []
        for alike in rows.values():
            config, stage, _ = self._requests[alike[0]]
            scores = tuple(validation[row] for row in alike)
            loss = sum(losses[row] for row in alike) / len(alike)
            trials.append(Trial(config, sum(scores) / len(scores), scores, loss, stage))
        return tuple(trials)


def carry_out(searches: Sequence[Search[T]], logbooks: Sequence[Logbook], train: Train) -> list[T]:
    """Run each arm's search to its end. The arms' requests share each call to `train`."""
    results: dict[int, T] = {}
    answers: dict[int, list[Score] | None] = dict.fromkeys(range(len(searches)))
    while asked := search.advance(searches, answers, results):
        jobs = {k: logbooks[k].new_jobs(requests) for k, requests in asked.items()}
        needing = [k for k in jobs if len(jobs[k])]
        if needing:
            for k, runs in zip(needing, train([jobs[k] for k in needing]), strict=True):
                logbooks[k].add(runs)
        answers = {k: list(map(logbooks[k].score, requests)) for k, requests in asked.items()}
    return [results[k] for k in range(len(searches))]

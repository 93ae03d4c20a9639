"""The first stage: every arm's best configuration, on validation data and seeds of its own."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from jaxbench.spec.runs import AnyArm, Configs, Jobs, Runs, Train
from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import Config, Linear, Space, config_key, is_number, ranges
from jaxbench.tuning import confirm, exchange, lists, search, trials
from jaxbench.tuning.confirm import TUNING_SEEDS
from jaxbench.tuning.search import Request, Search, Stage, Trial
from jaxbench.tuning.walls import Finder, Found, Walls

T = TypeVar("T")

_SEEDS: dict[Stage, int] = {"walls": 1, "noise": TUNING_SEEDS, "lists": TUNING_SEEDS, "centre": 1}
"""How many of the tuning seeds a search's request is trained on."""

_CENTRING_SEEDS = (1, 2)

Began: TypeAlias = Literal["ranges", "earlier", "searched again"]
"""From the arm's own ranges, or from an earlier result whose walls held or had moved."""


class Located(NamedTuple):
    """An arm's tuning.

    Attributes:
        trials: Every configuration that was tried.
        best: Where it ended.
        walls: For each range.
        centring: The trials that centred the ranges, if it has any.
        began: How its search began.
        runs: How many it trained.
        seconds: Their training time.
    """

    trials: tuple[Trial, ...]
    best: Config
    walls: Mapping[str, Walls]
    centring: confirm.Confirmed | None
    began: Began
    runs: int
    seconds: float


class _Record:
    """One arm's tuning runs so far. None is trained twice."""

    def __init__(self, arm: AnyArm, root: int) -> None:
        self.trials: dict[object, Trial] = {}
        self.centring: confirm.Confirmed | None = None
        self.runs = 0
        self.seconds = 0.0
        self._arm = arm
        self._root = root
        self._results: dict[object, tuple[float, float]] = {}

    def untrained(self, requests: Sequence[Request]) -> dict[object, tuple[Config, int]]:
        """The configurations and seeds that `requests` need and that have no result yet."""
        needed = {
            (config_key(config), seed): (config, seed)
            for config, stage in requests
            for seed in range(_SEEDS[stage])
        }
        return {key: run for key, run in needed.items() if key not in self._results}

    def jobs(self, runs: Sequence[tuple[Config, int]]) -> Jobs:
        seeds = Seeds.of(self._root, (seed for _, seed in runs), tuning=True)
        return Jobs(self._arm, Configs.of([config for config, _ in runs]), seeds)

    def add(self, keys: Sequence[object], runs: Runs) -> None:
        results = zip(runs.validation.tolist(), runs.validation_loss.tolist(), strict=True)
        self._results.update(zip(keys, results, strict=True))
        self.runs += len(runs)
        self.seconds += float(runs.seconds.sum())

    def trial(self, request: Request) -> Trial:
        """The result of a request whose runs have been added."""
        key = config_key(request.config)
        count = _SEEDS[request.stage]
        scores, losses = zip(*(self._results[key, seed] for seed in range(count)), strict=True)
        found = Trial(
            request.config, sum(scores) / count, scores, sum(losses) / count, request.stage
        )
        return self.trials.setdefault((key, request.stage), found)


def _carry_out(searches: Sequence[Search[T]], records: Sequence[_Record], train: Train) -> list[T]:
    """Run each arm's search to its end. The arms' requests share each call to `train`."""
    results: dict[int, T] = {}
    answers: dict[int, list[Trial] | None] = dict.fromkeys(range(len(searches)))
    while asked := search.advance(searches, answers, results):
        needed = {k: own for k in asked if (own := records[k].untrained(asked[k]))}
        jobs = [records[k].jobs(list(own.values())) for k, own in needed.items()]
        for (k, own), runs in zip(needed.items(), train(jobs) if jobs else [], strict=True):
            records[k].add(list(own), runs)
        answers = {k: list(map(records[k].trial, requests)) for k, requests in asked.items()}
    return [results[k] for k in range(len(searches))]


def _between_walls(
    space: Space, earlier: Found | None, root: int, higher_is_better: bool
) -> Search[tuple[Found, Began]]:
    """A configuration that lies between the walls of every range, with the best listed values."""
    finder = Finder(space, root, higher_is_better)
    begin = _beginning(space, earlier)
    began: Began = "ranges"
    if earlier:
        own = {**begin, **search.middle(ranges(space))}
        found, held = yield from finder.recheck(earlier._replace(config=begin), own)
        began = "earlier" if held else "searched again"
    else:
        found = yield from finder.settle(begin)
    listed = yield from lists.choose(space, found.config, higher_is_better)
    if any(listed[name] != found.config[name] for name in space.keys() - ranges(space).keys()):
        found = yield from finder.settle(listed)
    return found, began


def _beginning(space: Space, earlier: Found | None) -> Config:
    """The middle of the space, with whatever it allows of an earlier configuration."""
    config = dict(search.middle(space))
    for name, value in earlier.config.items() if earlier else ():
        if (axis := space.get(name)) is None:
            continue
        if isinstance(axis, tuple):
            config[name] = next((listed for listed in axis if listed == value), config[name])
        elif is_number(value) and (value > 0 or isinstance(axis, Linear)):
            config[name] = axis.clip(value)
    return config


def _centred(
    tunings: Sequence[confirm.SeedTuning],
    records: Sequence[_Record],
    root: int,
    counts: Sequence[int],
    higher_is_better: bool,
    train: Train,
) -> list[list[Config]]:
    """Tune the ranges on two more seeds. Gives each arm's mean winner, and then its old centre."""
    seeds = Seeds.of(root, _CENTRING_SEEDS, tuning=True)
    centres = [tuning.located for tuning in tunings]
    tuned = confirm.tune(tunings, centres, seeds, counts, False, higher_is_better, train)
    candidates = []
    for tuning, record, batch in zip(tunings, records, tuned, strict=True):
        record.centring = batch
        record.runs += batch.validation.size
        record.seconds += batch.seconds
        tried = {}
        for index, score in np.ndenumerate(batch.validation):
            own = {name: float(values[index]) for name, values in batch.knobs.items()}
            tried[index] = Trial(
                {**tuning.located, **own}, float(score), (float(score),), None, "centre"
            )
        record.trials.update(tried)
        mean = confirm.recentred(tuning, tuning.located, batch)
        candidates.append([mean, tuning.located])
    return candidates


def _first_that_trains(configs: Sequence[Config]) -> Search[Config]:
    for config in configs[:-1]:
        (trial,) = yield [Request(config, "centre")]
        if math.isfinite(trial.scores[0]):
            return config
    return configs[-1]


def _exchanged(
    spaces: Sequence[Space],
    places: Sequence[Found],
    records: Sequence[_Record],
    root: int,
    higher_is_better: bool,
    train: Train,
) -> list[Found]:
    """Each arm's place, once it has tried the others'."""
    visits = _carry_out(
        [exchange.visit(k, spaces, places) for k in range(len(spaces))], records, train
    )
    choices = [
        exchange.best_place(k, spaces[k], place, visits, root, higher_is_better)
        for k, place in enumerate(places)
    ]
    return _carry_out(choices, records, train)


def _in_threads(tasks: Sequence[Callable[[], None]]) -> None:
    threads = ThreadPoolExecutor(max(1, len(tasks)), "jaxbench-arm")
    try:
        for future in as_completed(map(threads.submit, tasks)):
            future.result()
    finally:
        threads.shutdown(wait=False)  # After an error, closing the runner ends the other threads.


def locate(
    arms: Sequence[AnyArm],
    spaces: Sequence[Space],
    earlier: Sequence[Found | None],
    root: int,
    per_seed: int | None,
    higher_is_better: bool,
    train: Train,
    separate_runs: bool = False,
    narrow: bool = False,
) -> list[Located]:
    """Find each arm's walls and its best listed values, centre its ranges, and try the others'.

    Usually the arms advance in step, so that they share each call to `train`. With
    `separate_runs` each has a thread, and waits for no other until the last step. What they choose
    is the same either way. An arm with only one configuration is then not trained here at all.
    """
    records = [_Record(arm, root) for arm in arms]
    ranged = [k for k, s in enumerate(spaces) if ranges(s)]
    counts = trials.centring_rounds(max(len(ranges(space)) for space in spaces), per_seed, narrow)
    places = [Found(search.middle(space), {}) for space in spaces]
    began: list[Began] = ["ranges"] * len(arms)

    def locate_together(group: Sequence[int]) -> None:
        searches = [_between_walls(spaces[k], earlier[k], root, higher_is_better) for k in group]
        found = dict(
            zip(group, _carry_out(searches, [records[k] for k in group], train), strict=True)
        )
        best = {k: one.config for k, (one, _) in found.items()}
        if some := [k for k in group if k in ranged]:
            tunings = [
                confirm.SeedTuning(
                    arms[k], spaces[k], best[k], tuple(ranges(spaces[k])), ranged.index(k)
                )
                for k in some
            ]
            own = [records[k] for k in some]
            candidates = _centred(tunings, own, root, counts, higher_is_better, train)
            best |= zip(
                some, _carry_out(list(map(_first_that_trains, candidates)), own, train), strict=True
            )
        for k, (one, how) in found.items():
            places[k] = Found(best[k], one.walls)
            began[k] = how

    if separate_runs:
        searched = [k for k, space in enumerate(spaces) if not search.grid(space, most=1)]
        _in_threads([functools.partial(locate_together, [k]) for k in searched])
    else:
        locate_together(range(len(arms)))
    exchanged = _exchanged(spaces, places, records, root, higher_is_better, train)
    return [
        Located(tuple(r.trials.values()), *place, r.centring, how, r.runs, r.seconds)
        for r, place, how in zip(records, exchanged, began, strict=True)
    ]

"""Giving arms as many trials, where the lead of one with more knobs could be due to its having
more.

Training is chaotic, so every trial is also a new draw, and the best of ten draws beats the best of
three. A knob that does nothing would so win.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jaxbench.spec.runs import Runs
from jaxbench.spec.space import ranges
from jaxbench.tuning.confirm import Confirmed, SeedTuning
from jaxbench.tuning.lines import Scored
from jaxbench.tuning.logbook import Logbook
from jaxbench.tuning.search import Request, Search

LUCK = 1.5
"""More trials gain at most this many times what a seed's winner gains on its runner-up."""

_STEP_REACH = 0.4
_KNOB_REACH = 1.0
"""The added trials lie within this many decades of a seed's winner."""


def _could_be_luck(poorer: Confirmed, richer: Confirmed) -> bool:
    """Whether the arm with more knobs leads on validation, but by no more than luck could give."""
    pairs = zip(poorer.climbs, richer.climbs, strict=True)
    leads = [few[0].score.error - many[0].score.error for few, many in pairs]
    margins = [few[1].score.error - few[0].score.error for few in poorer.climbs if few[1:]]
    leads, margins = ([gap for gap in gaps if math.isfinite(gap)] for gaps in (leads, margins))
    if len(leads) < 2 or not margins:
        return False
    error = np.std(leads, ddof=1) / math.sqrt(len(leads))
    return bool(0 < np.mean(leads) < LUCK * np.mean(margins) + error)


def lacking(tunings: Sequence[SeedTuning], done: Sequence[Confirmed]) -> dict[int, list[int]]:
    """For each arm with fewer knobs than another, the trials to add on each seed, if any matter."""
    knobs = [len(tuning.retuned) for tuning in tunings]
    poorer = [
        k for k, tuning in enumerate(tunings) if knobs[k] < max(knobs) and ranges(tuning.axes)
    ]
    pairs = itertools.product(poorer, range(len(tunings)))
    if not any(knobs[a] < knobs[b] and _could_be_luck(done[a], done[b]) for a, b in pairs):
        return {}
    counts = np.array([[len(trials) for trials in arm.climbs] for arm in done])
    return {k: (counts.max(axis=0) - counts[k]).tolist() for k in poorer}


def more_trials(
    tuning: SeedTuning, confirmed: Confirmed, counts: Sequence[int], root: int
) -> Search[list[list[Scored]]]:
    """So many more trials about each seed's winner, the best first."""
    requests = []
    for seed, (winner, count) in enumerate(zip(confirmed.winners, counts, strict=True)):
        rng = np.random.default_rng([root, seed, tuning.label, 1, 1])
        for _ in range(count):
            config = dict(winner)
            for k, (name, axis) in enumerate(ranges(tuning.axes).items()):
                distance = rng.uniform(-1, 1) * (_KNOB_REACH if k else _STEP_REACH)
                config[name] = axis.value(axis.position(winner[name]) + distance)  # type: ignore[arg-type]
            requests.append(Request(config, "centre", seed))
    scores = yield requests
    trials: list[list[Scored]] = [[] for _ in counts]
    for request, score in zip(requests, scores, strict=True):
        trials[request.seed].append(Scored(score, request.config))
    return trials


def evened(confirmed: Confirmed, added: Sequence[Sequence[Scored]], logbook: Logbook) -> Confirmed:
    """The arm's results with the added trials, whose runs are in the logbook."""
    if not len(logbook):
        return confirmed
    runs = logbook.runs()
    climbs = []
    rows = []
    spoiled = confirmed.spoiled.copy()
    for seed, (trials, more) in enumerate(zip(confirmed.climbs, added, strict=True)):
        climbs.append(sorted([*trials, *more], key=lambda trial: trial.score))
        winner = climbs[-1][0]
        rows.append(len(runs) + seed if winner is trials[0] else logbook.row(winner.config, seed))
        spoiled[seed] |= any(logbook.row(trial.config, seed) in runs.mishaps for trial in more)
    chosen = Runs.join([runs, confirmed.chosen]).take(np.array(rows))
    seconds = confirmed.seconds + float(runs.seconds.sum())
    return Confirmed(climbs, chosen, confirmed.runs + len(runs), seconds, spoiled)

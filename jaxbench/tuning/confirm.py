"""The second stage: on each fresh seed, every arm tunes again and gives one test score.

A test over seeds at one configuration compares configurations, and so rewards the arm whose grid
happened to land nearer its optimum. Tuning every axis again in every seed turns that luck into
noise that the test accounts for. Each batch of seeds is centred on the winners of the one before,
so an unlucky located value is forgotten, and later batches on a running average of them.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxbench.spec.runs import AnyArm, Configs, Jobs, Runs, Train
from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import Config, Space
from jaxbench.tuning import trials

BATCH = 8
TUNING_SEEDS = 4
_RUNS_AT_ONCE = 2_048
"""For one arm. Only the chosen runs are kept, so this bounds the memory that probes take."""


class SeedTuning(NamedTuple):
    """How an arm is tuned on each seed: about `located`, along the axes that are `retuned`.

    Arms with different labels draw different trials.
    """

    arm: AnyArm
    space: Space
    located: Config
    retuned: tuple[str, ...]
    label: int


class Confirmed(NamedTuple):
    """An arm's trials on each seed, and the one that each seed chose.

    Attributes:
        knobs: `[seed, trial]` for each re-tuned axis.
        validation: `[seed, trial]`.
        best: `[seed]`: the chosen trial.
        chosen: Its run.
        seconds: The training time of all the trials.
        rescored: How many more runs were trained to score the chosen trials.
        spoiled: `[seed]`: whether the machine failed any of its trials.
    """

    knobs: trials.Columns
    validation: np.ndarray
    best: np.ndarray
    chosen: Runs
    seconds: float
    spoiled: np.ndarray
    rescored: int = 0

    @property
    def runs(self) -> int:
        """How many were trained."""
        return self.validation.size + self.rescored

    def winners(self) -> trials.Columns:
        """`[seed]` for each re-tuned axis."""
        return {k: values[np.arange(len(values)), self.best] for k, values in self.knobs.items()}

    @staticmethod
    def join(parts: Sequence["Confirmed"]) -> "Confirmed":
        """The seeds of `parts`, end to end."""
        return Confirmed(
            {name: np.concatenate([p.knobs[name] for p in parts]) for name in parts[0].knobs},
            np.concatenate([part.validation for part in parts]),
            np.concatenate([part.best for part in parts]),
            Runs.join([part.chosen for part in parts]),
            sum(part.seconds for part in parts),
            np.concatenate([part.spoiled for part in parts]),
            sum(part.rescored for part in parts),
        )


def batch_ends(seeds: int) -> list[int]:
    """8, 16, 24 and so on up to `seeds`. More seeds only add to the list, or move its end.

    Small batches forget a poor centre sooner. Beyond 128 seeds, each doubling takes eight.
    """
    ends = [BATCH]
    while ends[-1] < seeds:
        ends.append(ends[-1] + max(BATCH, 2 ** (ends[-1].bit_length() - 4)))
    return [*ends[:-1], seeds]


def share_moved(seeds: int) -> float:
    """How far the centre moves towards a batch's winners, once this many seeds are trained.

    By 32 seeds the located value is forgotten. A centre that still moved all the way would wander,
    and a decay's would spend several batches on its flat side, which fools the test.
    """
    return 1.0 if seeds < 32 else 0.5


def _jobs(tuning: SeedTuning, knobs: trials.Columns, seeds: Seeds, count: int) -> Jobs:
    located = Configs.of([tuning.located]).take(np.zeros(len(seeds) * count, int))
    columns = {**located.columns, **{name: values.ravel() for name, values in knobs.items()}}
    rows = np.repeat(np.arange(len(seeds)), count)
    return Jobs(tuning.arm, Configs(columns, len(rows)), seeds.take(rows))


def _choose(
    earlier: Confirmed | None, knobs: trials.Columns, runs: Runs, seeds: int, higher_is_better: bool
) -> Confirmed:
    """Each seed's best trial so far by validation score, with ties going to the lower loss."""
    validation = runs.validation.reshape(seeds, -1)
    seconds = float(runs.seconds.sum())
    rows = np.arange(len(runs)).reshape(seeds, -1)
    numbers = rows - rows[:, :1]
    spoiled = np.asarray(np.isin(rows, list(runs.mishaps)).any(axis=1))
    if earlier:
        spoiled |= earlier.spoiled
        rows = np.column_stack([len(runs) + np.arange(seeds), rows])
        numbers = np.column_stack([earlier.best, numbers + earlier.validation.shape[1]])
        runs = Runs.join([runs, earlier.chosen])
        seconds = seconds + earlier.seconds
        knobs = {name: np.hstack([earlier.knobs[name], values]) for name, values in knobs.items()}
        validation = np.hstack([earlier.validation, validation])
    errors = -runs.validation if higher_is_better else runs.validation
    best = np.arange(seeds), np.lexsort((runs.validation_loss[rows], errors[rows]))[:, 0]
    chosen = runs.take(rows[best])  # NaN sorts last.
    test = np.where(np.isnan(chosen.validation), np.nan, chosen.test)
    return Confirmed(
        knobs, validation, numbers[best], dataclasses.replace(chosen, test=test), seconds, spoiled
    )


def tune(
    tunings: Sequence[SeedTuning],
    centres: Sequence[Config],
    seeds: Seeds,
    counts: Sequence[int],
    lone: bool,
    higher_is_better: bool,
    train: Train,
) -> list[Confirmed]:
    """Every round on `seeds`. A later round is half as wide, about each seed's best so far."""
    found: dict[int, Confirmed] = {}
    for stage, count in enumerate(counts):
        drawn = {}
        for k, tuning in enumerate(tunings):
            if stage and not tuning.retuned:
                continue
            about = Configs.of([centres[k]]).take(np.zeros(len(seeds), int)).columns
            about = found[k].winners() if stage else {n: about[n] for n in tuning.retuned}
            spans = {n: w / 2**stage for n, w in trials.widths(tuning.space, lone).items()}
            cubes = trials.hypercubes(seeds, 2 * tuning.label + stage, len(about), count)
            drawn[k] = trials.about(tuning.space, about, spans, cubes)
        requests = [_jobs(tunings[k], own, seeds, count if own else 1) for k, own in drawn.items()]
        for (k, own), runs in zip(drawn.items(), train(requests), strict=True):
            found[k] = _choose(found.get(k), own, runs, len(seeds), higher_is_better)
    return list(found.values())


def recentred(tuning: SeedTuning, centre: Config, batch: Confirmed, share: float = 1.0) -> Config:
    """`centre`, moved this share of the way to the mean of the winners that did not diverge.

    The mean and the move are on each axis's own scale.
    """
    finite = np.isfinite(batch.chosen.validation)
    moved = dict(centre)
    for name, values in batch.winners().items():
        axis = tuning.space[name]
        if finite.any() and not isinstance(axis, tuple):
            old = axis.position(np.array(centre[name]))
            new = axis.position(values[finite]).mean()
            moved[name] = axis.clip(float(axis.value((1 - share) * old + share * new)))
    return moved


def _tune_and_rescore(
    tunings: Sequence[SeedTuning],
    seeds: Seeds,
    tuned: Callable[[Sequence[SeedTuning], Seeds], list[Confirmed]],
    higher_is_better: bool,
    train: Train,
) -> list[Confirmed]:
    """With one score only, the best of several trials would flatter the noisier arm.

    So each pair is scored on a seed of its own that chose nothing. An arm with nothing to tune
    trains only on that seed.
    """
    fresh = Seeds(seeds.root, seeds.numbers + TUNING_SEEDS, tuning=True)
    chosen = iter(tuned([tuning for tuning in tunings if tuning.retuned], seeds))
    found = [next(chosen) if tuning.retuned else None for tuning in tunings]
    winners = [{k: v[:, None] for k, v in own.winners().items()} if own else {} for own in found]
    again = train(
        [_jobs(*pair, seeds=fresh, count=1) for pair in zip(tunings, winners, strict=True)]
    )
    results = []
    for own, runs in zip(found, again, strict=True):
        scored = _choose(None, {}, runs, len(seeds), higher_is_better)
        if own:
            chosen_runs = dataclasses.replace(
                scored.chosen, test=np.where(np.isnan(own.chosen.test), np.nan, scored.chosen.test)
            )
            scored = own._replace(
                chosen=chosen_runs,
                seconds=own.seconds + scored.seconds,
                spoiled=own.spoiled | scored.spoiled,
                rescored=len(runs),
            )
        results.append(scored)
    return results


def confirm(
    tunings: Sequence[SeedTuning],
    seeds: Seeds,
    per_seed: int | None,
    higher_is_better: bool,
    train: Train,
    one_score: bool = False,
    ends: Sequence[int] | None = None,
    narrow: bool = False,
) -> Iterator[list[Confirmed]]:
    """After each batch of `seeds`, every arm's results so far. Nothing is trained ahead.

    `ends` gives the seeds after which each batch ends, in place of `batch_ends`. With `narrow`,
    several axes are tuned as a lone one is.
    """
    axes = max(len(tuning.retuned) for tuning in tunings)
    lone = narrow or axes <= 1
    counts = trials.rounds(1 if lone else axes, per_seed)
    centres = {own.label: own.located for own in tunings}
    done = list[list[Confirmed]]()
    at_once = max(1, _RUNS_AT_ONCE // counts[0])

    def tuned(some: Sequence[SeedTuning], chunk: Seeds) -> list[Confirmed]:
        about = [centres[own.label] for own in some]
        return tune(some, about, chunk, counts, lone, higher_is_better, train)

    for first, end in itertools.pairwise([0, *(ends or batch_ends(len(seeds)))]):
        chunks = (
            seeds.take(np.arange(k, min(end, k + at_once))) for k in range(first, end, at_once)
        )
        parts = [
            _tune_and_rescore(tunings, chunk, tuned, higher_is_better, train)
            if one_score and axes
            else tuned(tunings, chunk)
            for chunk in chunks
        ]
        done.append([Confirmed.join(own) for own in zip(*parts, strict=True)])
        for own, batch in zip(tunings, done[-1], strict=True):
            centres[own.label] = recentred(own, centres[own.label], batch, share_moved(end))
        yield [Confirmed.join(own) for own in zip(*done, strict=True)]

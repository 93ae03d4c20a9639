"""`jb.race`: several arms, tuned alike, ranked and tested against the first."""

import dataclasses
import os
import time
from collections.abc import Sequence
from typing import Literal

from jaxbench.api import starts
from jaxbench.api.invocation import how_to_run, quoted, written
from jaxbench.api.study import growing
from jaxbench.api.workspace import publish, workspace
from jaxbench.judge.study import until_decided
from jaxbench.learners import optimizers
from jaxbench.protocol.stages import Settings
from jaxbench.report import ranking, training
from jaxbench.report.report import Report
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import Arm, arm_name, require_arm
from jaxbench.spec.model import ModelSpec
from jaxbench.tracks.track import Track, prepare


def _named(entries: Sequence[Arm | str], second_knob: bool) -> dict[str, Arm]:
    if isinstance(entries, str) or not isinstance(entries, Sequence) or len(entries) < 2:
        raise InputError("A race needs a list of two or more optimizer names or arms.")
    arms: dict[str, Arm] = {}
    for place, entry in enumerate(entries, start=1):
        arm = optimizers.named(entry, second_knob) if isinstance(entry, str) else require_arm(entry)
        name = arm_name(arm, f"arm {place}")
        if name in arms:
            raise InputError(f"Two arms are called {name!r}. Enter each once, or set Arm(name=).")
        arms[name] = arm
    return arms


def race(
    arms: Sequence[Arm | str],
    track: Track | str = "tabular",
    *,
    seeds: int | Literal["auto"] | None = None,
    seed: int = 0,
    model: ModelSpec = None,
    epochs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    protocol: str = "retune",
    alpha: float = 0.05,
    margin: float = 0.01,
    precision: str | None = None,
    max_seeds: int | None = None,
    trials: int | None = None,
    second_knob: bool = False,
    budget: str = "steps",
    start_from: starts.Source = None,
) -> Report:
    """Tune several arms alike, rank them, and test each against the first.

    Args:
        arms: Arms, or the names of optax optimizers.
        track: A name or a `jb.Track`.
        seeds: By default 8 for one rival and one more for each doubling, so that a clear win
            survives Holm's correction. "auto" adds seeds until every rival is decided.
        model: In place of the track's, for arms that bring none.
        epochs: In place of the track's.
        second_knob: Whether each named optimizer also tunes its weight decay, or else its momentum.

    The other arguments are those of `jb.run`.

    >>> [arm["name"] for arm in jb.race(["sgd", "adam"]).to_dict()["ranking"]]
    ['adam', 'sgd']
    """
    started = time.perf_counter()
    named = _named(arms, second_knob)
    count = ranking.default_seeds(len(named) - 1) if seeds is None else seeds
    settings = Settings(count, seed, protocol, alpha, margin, max_seeds, trials, budget)
    given = dataclasses.asdict(settings) | {"epochs": epochs, "precision": precision}
    given |= {"second_knob": second_knob or None, "model": quoted(model)}
    subject = f"{written(list(map(quoted, arms)))}, {written(quoted(track))}"
    call = how_to_run("race", subject, **given, start_from=quoted(start_from))
    earlier = starts.of_arms(start_from, named)
    with workspace(prepare(track, model, epochs), seed, precision, out) as trainer:
        study = until_decided(growing(named, settings, trainer, out, starts=earlier))
        document = ranking.of_race(study, call)
        return publish(training.with_training(document, study, time.perf_counter() - started), out)

"""`jb.sweep`: the engine offered directly, with no tuning and no verdict."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxbench.api.workspace import workspace
from jaxbench.engine.outcome import Job, stacked_probes
from jaxbench.engine.run import curve_steps
from jaxbench.protocol import search
from jaxbench.spec import experiment, knobs
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.experiment import Arm
from jaxbench.spec.seeds import Seed
from jaxbench.spec.space import Config, is_number, plain_value
from jaxbench.tracks.track import Track


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """The scores of every configuration on every seed; NaN where a run diverged.

    Attributes:
        configs: The hyperparameters of each row.
        validation: `[config, seed]`.
        test: `[config, seed]`.
        curves: `[config, seed, point]`: the validation score during training.
        steps: `[point]`: the step after which each point of a curve was taken.
        probes: `[config, seed, ...]` for each probe that has one shape in all runs. For optax
            arms, "loss" is the training loss at every step.
    """

    configs: Sequence[Config]
    validation: np.ndarray
    test: np.ndarray
    curves: np.ndarray
    steps: np.ndarray
    probes: Mapping[str, np.ndarray]


def _checked(configs: Any, arm: Arm, track: Track) -> list[Config]:
    if not (
        isinstance(configs, Sequence) and configs and all(isinstance(c, Mapping) for c in configs)
    ):
        raise InputError("configs must be a list of dicts, such as [{'learning_rate': 0.01}].")
    plain = [{name: plain_value(name, value) for name, value in c.items()} for c in configs]
    floats = {name for c in plain for name, value in c.items() if isinstance(value, float)}
    receivers = experiment.receivers(arm, track)
    for config in plain:
        knobs.route(receivers, config)
    return [
        {k: float(v) if k in floats and is_number(v) else v for k, v in config.items()}  # type: ignore[arg-type]
        for config in plain
    ]


def sweep(
    track: Track | str,
    arm: Arm,
    configs: Sequence[Mapping[str, Any]] | None = None,
    *,
    seeds: int = 8,
    seed: int = 0,
    model: Any = None,
    epochs: int | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Sweep:
    """Train every configuration on every seed.

    Args:
        track: A name or a `jb.Track`.
        arm: What to train.
        configs: The hyperparameters of each row; by default the start of the arm's own space.
        seeds: How many seeds. They are the ones that `jb.run` confirms on.
        seed: The root of all of them.
        model: In place of the track's, if the arm brings none.
        epochs: In place of the track's.
        out: A folder for checkpoints, from which the same call carries on.
    """
    require_count("seeds", seeds)
    require_count("seed", seed, least=0)
    track, arm = experiment.prepare(track, model, epochs), experiment.require_arm(arm)
    if configs is None:
        configs = search.start(experiment.search_space(arm, track))
    rows = _checked(configs, arm, track)
    jobs = [Job(arm, config, Seed(seed, number)) for config in rows for number in range(seeds)]
    with workspace(track, seed, out) as trainer:
        runs = trainer.train("training", jobs)

    def grid(values: Any) -> np.ndarray:
        return np.reshape(values, (len(rows), seeds, *np.shape(values[0])))

    return Sweep(
        configs=rows,
        validation=grid([run.validation for run in runs]),
        test=grid([run.test for run in runs]),
        curves=grid([run.curve for run in runs]),
        steps=curve_steps(trainer.feed),
        probes={name: grid(values) for name, values in stacked_probes(runs).items()},
    )

"""The table runner, with a known function of the knobs in place of training. Needs no JAX."""

import inspect

import numpy as np

import jaxbench as jb
from jaxbench.experiment.growth import grow
from jaxbench.runners.table import ScoreTable, TableArm
from jaxbench.spec.runner import RunnerOptions
from jaxbench.tuning.settings import Settings

LR = jb.log(1e-3, 1e-2)
TABLE = ScoreTable(256)


def valley(value, best):
    """1 at `best`, rising to the untrained 10 on both sides."""
    return 10 - 9 * np.exp(-0.3 * np.log10(value / best) ** 2)


def decay(value, best):
    """A factor that is 1 for small values, about 0.9 at `best`, and then ruins the run."""
    return 1 - 0.13 * np.exp(-2 * np.log10(value / best) ** 2) + np.minimum(0.03 * value / best, 8)


def arm(score, space, name=None, noise=0.0, luck=0, change=lambda loss: loss, **fields):
    """`score(**knobs)` times each seed's noise is the loss, and `change` makes the metric."""
    draws = np.random.default_rng(luck).normal(size=TABLE.rows)
    wants_epochs = "epochs" in inspect.signature(score).parameters

    def scores(knobs, rows):
        given = {
            name: column.astype(float) if isinstance(np.ravel(column)[0], float | int) else column
            for name, column in knobs.items()
            if name != "epochs"
        }
        given |= {"epochs": knobs["epochs"]} if wants_epochs else {}
        return [change(score(**given) * (1 + noise * draws[rows]))] * 2

    return TableArm(scores, space, name, **fields)


def scaled(factor, name=None, noise=0.02, space=None):
    """An arm whose best loss is `factor`. Its luck is its name's."""
    name = name or f"times {factor}"
    luck = list(name.encode())
    return arm(lambda lr: factor * valley(lr, 0.1), space or {"lr": LR}, name, noise, luck)


def study(scores, spaces, settings=None, higher=False, earlier=None, **options):
    """One arm for each function and space."""
    arms = {
        f"arm {k}": arm(score, space, luck=k, **options)
        for k, (score, space) in enumerate(zip(scores, spaces, strict=True))
    }
    runner = ScoreTable(TABLE.rows, higher_is_better=higher).runner(RunnerOptions())
    *_, last = grow(
        runner, arms, settings or Settings(8), dict(zip(arms, earlier or (), strict=False))
    )
    return last


def located(score, space, root=0, **options):
    return study([score], [space], Settings(2, root), **options).arms[0].located


def tuned(score, space, root=0, **options):
    return study([score], [space], Settings(8, root), **options).arms[0]

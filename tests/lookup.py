"""The protocol with a known function in place of training."""

import numpy as np

import jaxbench as jb
from jaxbench.judge.study import Setup, Study, TrainedArm
from jaxbench.protocol import stages
from jaxbench.spec.budget import Budget
from jaxbench.spec.runs import Runs
from jaxbench.spec.space import as_space

LR = jb.log(1e-3, 1e-2)


def bowl(value, best):
    """1 at `best`, rising to the untrained 10 on both sides."""
    return 10 - 9 * np.exp(-0.3 * np.log10(value / best) ** 2)


def decay(value, best):
    """A factor that is 1 for small values, about 0.9 at `best`, and then ruins the run."""
    return 1 - 0.13 * np.exp(-2 * np.log10(value / best) ** 2) + np.minimum(0.03 * value / best, 8)


def trainer(score, change=lambda scores: scores):
    """`score(jobs)` is the loss, and `change` makes the metric from it."""

    def look_up(jobs):
        loss = np.zeros(len(jobs)) + (score(jobs) if len(jobs) else 0)
        return Runs(change(loss)[:, None], loss, change(loss), 0 * loss, np.full(len(jobs), ""), {})

    return lambda requests: list(map(look_up, requests))


def study(scores, spaces, settings=None, higher=False, earlier=None, noise=0.0, **options):
    """One arm for each space. Its function of the knobs is multiplied by each seed's noise."""
    arms, settings = [jb.Arm(abs) for _ in spaces], settings or stages.Settings(8)

    def score(jobs):
        k, seeds = arms.index(jobs.arm), jobs.seeds
        draws = np.random.default_rng([settings.seed, k, seeds.tuning]).normal(size=256)
        columns = {
            name: own.astype(float) if isinstance(own[0], float | int) else own
            for name, own in jobs.configs.columns.items()
        }
        return scores[k](**columns) * (1 + noise * draws[seeds.numbers])

    train, spaces = trainer(score, **options), list(map(as_space, spaces))
    *_, tuned = stages.conduct(arms, spaces, settings, higher, train, train, earlier=earlier)
    setup = Setup("", "", higher, None, (), 1, Budget(1, 1, (1,)), "", "", {})
    trained = [TrainedArm(f"arm {k}", t, "", 1, 1, {}, setup.budget) for k, t in enumerate(tuned)]
    return Study(setup, settings, trained, {})


def located(score, space, root=0, **options):
    return study([score], [space], stages.Settings(2, root), **options).arms[0].tuned.located

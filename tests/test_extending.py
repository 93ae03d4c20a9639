"""The kit's seams, each used from outside as docs/architecture.md says."""

import dataclasses
import inspect

import jax
import lookup
import numpy as np
import optax
import pytest
from helpers import validate

import jaxbench as jb
from jaxbench.spec.runs import Configs, Jobs
from jaxbench.spec.seeds import Seeds
from jaxbench.tuning import spaces
from jaxbench.tuning.tuner import RunCount, TrainedArm


class PlainGrid:
    """Every seed tries each arm's whole starting grid."""

    def run_count(self, runner, arms, settings):
        count = settings.seeds * sum(len(spaces.grid(runner.task.space(arm))) for arm in arms)
        return RunCount(count, count)

    def train(self, runner, arms, settings, starts):
        seeds = Seeds.of(settings.seed, range(settings.seeds))
        trained = []
        for name, arm in arms.items():
            configs = Configs.of(spaces.grid(runner.task.space(arm)))
            jobs = Jobs.grid(arm, configs, seeds)
            (runs,) = runner.train("confirming", [jobs], keep_weights=True)
            trained.append(TrainedArm.of_trials(name, runner, jobs, runs))
        yield trained


def test_another_tuner_plugs_in():
    space = {"lr": [0.01, 0.1, 1.0]}
    arms = [lookup.scaled(factor, noise=0.01, space=space) for factor in (1.0, 0.5)]
    experiment = jb.Experiment(lookup.TABLE, *arms)
    report = jb.run(experiment, protocol=PlainGrid()).to_dict()
    validate(report)
    idea = report["bench_report"]["idea"]
    assert (report["worked"], report["bench_report"]["protocol"]) == (True, "PlainGrid")
    assert idea["per_seed_cfg"] == [{"lr": 0.1}] * 8
    assert jb.plan(experiment, protocol=PlainGrid()).runs == (2 * idea["cost"]["runs"],) * 2


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Shrunk(jb.Arm):
    """An arm that is scored at a multiple of its weights."""

    factor: float = 1.0

    def wrapped(self, learner):
        def finish(problem, state):
            weights, probes = learner.finish(problem, state)
            return jax.tree.map(lambda leaf: self.factor * leaf, weights), probes

        return learner._replace(finish=finish)


@pytest.mark.slow
def test_a_new_part_of_an_arm_gets_its_own_scores():
    arms = jb.Arm(optax.adam), Shrunk(optax.adam, factor=0.0), Shrunk(optax.adam)
    knobs = [{"learning_rate": 0.01}]
    plain, zero, whole = (jb.sweep("tabular", a, knobs, seeds=1, epochs=3).test for a in arms)
    assert whole == pytest.approx(plain)
    assert np.all(zero > 1.5 * plain)


@pytest.mark.parametrize("function", [jb.run, jb.race, jb.suite, jb.ablate])
def test_every_option_is_in_the_signature_and_the_docstring(function):
    for name in list(inspect.signature(function).parameters)[2:]:
        assert f"{name}:" in function.__doc__ or f"{name}, " in function.__doc__
    with pytest.raises(TypeError, match="sedes"):
        function(None, *[None] * (function is jb.ablate), sedes=3)

"""Handing over the runs that the seeds chose."""

import contextlib

from jaxbench.judge.study import Study
from jaxbench.spec.events import Listener, RunsChosen
from jaxbench.spec.runner import Runner
from jaxbench.spec.runs import badness
from jaxbench.spec.seeds import Seed
from jaxbench.tuning.tuner import TrainedArm


def keep(arm: TrainedArm, runner: Runner, root: int) -> None:
    """Keep in the runner's folder what an export of the arm's chosen runs needs."""
    chosen = zip(arm.configs, arm.confirmed.chosen.ids.tolist(), strict=True)
    runs = [(Seed(root, number), config, run) for number, (config, run) in enumerate(chosen)]
    runner.can.keep_model(arm.name, arm.tuning.arm, runs)


def hand_over(study: Study, runner: Runner, listener: Listener, keeps: bool) -> None:
    """Announce the runs that the seeds chose. With `keeps`, keep the best arm's model too."""
    for arm in study.arms:
        budget = arm.description.budget if study.setup.budget else None
        listener(RunsChosen(arm.name, arm.confirmed.chosen, budget.marks if budget else ()))
    if not (keeps and runner.task.can.is_primary()):
        return
    higher = study.setup.higher_is_better
    best = min(study.arms, key=lambda arm: badness(arm.confirmed.chosen.test.tolist(), higher))
    with contextlib.suppress(OSError):  # Saving the report will say that the disk is full.
        keep(best, runner, study.settings.seed)

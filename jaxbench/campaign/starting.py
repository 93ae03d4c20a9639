"""A new campaign's first event, made only once its rules and baseline are known to work."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from msgspec.structs import replace

from jaxbench.campaign.arms import Arms
from jaxbench.campaign.events import FORMAT_VERSION, Start, TreeRules
from jaxbench.campaign.ledger_file import now
from jaxbench.campaign.pace import PACES
from jaxbench.campaign.sources import Flags, Idea
from jaxbench.campaign.training import CampaignTraining
from jaxbench.judge.audit import require_known
from jaxbench.report import report
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.experiment import arm_name
from jaxbench.spec.runner import Identity, Task
from jaxbench.spec.space import is_number
from jaxbench.storage import ownership
from jaxbench.tuning.settings import Settings, margin_for
from jaxbench.tuning.stages import most_flops

GivenRules: TypeAlias = Mapping[str, Any]
"""The rules that the user gave `jb.Campaign`, such as `alpha`, by name and not yet checked."""

_LEAST_SEEDS = 32
"""Fewer could not reach a late confirmation's share of alpha."""


def _checked(arms: Arms, rules: GivenRules) -> Settings:
    cap = rules.get("max_cost", 1)
    if not (is_number(cap) and 1 <= cap < math.inf):
        raise InputError(f"max_cost is a multiple of the baseline's cost, from 1 up, not {cap!r}.")
    most = PACES[arms.kind].confirmation_seeds
    given = {name: value for name, value in rules.items() if name != "max_cost"}
    settings = Settings("auto", **{"max_seeds": most, **given})
    require_count("max_seeds", settings.max_seeds, least=_LEAST_SEEDS)
    require_known(settings.accept)
    return settings


def require_startable(
    arms: Arms, task: Task, baseline: Idea, rules: GivenRules, flags: Flags
) -> None:
    """Refuse what can be refused before anything is written."""
    folder = arms.log.folder
    _checked(arms, rules)
    task.space(baseline.arm)
    task.can.require_direction()
    if (folder / report.FILES[0]).exists():
        raise InputError(f"{folder} holds a report. Give the campaign a folder of its own.")
    copies = [name for name in ("data", "test") if flags.get(name)]
    ownership.require_ours(folder, [*arms.names, *copies])


def begin(
    arms: Arms,
    task: Task,
    baseline: Idea,
    rules: GivenRules,
    flags: Flags | None,
    limits: TreeRules | None,
) -> CampaignTraining:
    """What trains the new campaign. Its `start` is the event to record."""
    folder = arms.log.folder
    settings = _checked(arms, rules)
    facts = task.facts()
    arm = baseline.arm
    start = Start(
        format_version=FORMAT_VERSION,
        time=now(),
        alpha=float(settings.alpha),
        seed=int(settings.seed),
        max_seeds=int(settings.max_seeds or 0),
        budget=settings.budget,
        flops=0.0,
        track=facts,
        name=arm_name(arm, "baseline"),
        identity=Identity("", "", ""),
        source={},
        flags=flags,
        accept=settings.accept,
        trials=settings.trials and int(settings.trials),
        max_cost=rules.get("max_cost") and float(rules["max_cost"]),
        tree=limits,
    )
    baseline = arms.first(baseline, start.name)
    arm = baseline.arm
    training = arms.new_training(task, start)
    with training.runner() as runner, baseline.watched():
        identity = runner.identify(arm)
        flops = most_flops(runner, arm)
        margin = margin_for(settings.margin, runner.setup.ideal)
        if settings.budget == "compute":
            runner.can.equalise(flops)
    kept = baseline.kept_in(folder)
    facts = replace(facts, notes=[*facts.notes, *training.notes])
    measured = {"identity": identity, "flops": flops, "source": kept.source, "stored": kept.stored}
    training.start = replace(start, track=facts, margin=margin, **measured)
    training.start = arms.tried_out(baseline, training)
    return training

"""A new campaign's first event, made only once its rules and baseline are known to work."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from jaxbench.campaign import arms, trees
from jaxbench.campaign.events import FORMAT_VERSION, Start, TreeRules
from jaxbench.campaign.ledger import Ledger
from jaxbench.campaign.ledger_file import LedgerFile, now
from jaxbench.campaign.sources import Idea, task_of
from jaxbench.campaign.training import CampaignTraining, Named
from jaxbench.judge.audit import require_known
from jaxbench.report import report
from jaxbench.scripts.objective import ScriptTask
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.experiment import arm_name
from jaxbench.spec.runner import Identity, ScriptOptions, Task
from jaxbench.spec.space import is_number
from jaxbench.storage import folders, ownership
from jaxbench.tuning.settings import MAX_SEEDS, Settings, margin_for
from jaxbench.tuning.stages import most_flops

_LEAST_SEEDS = 32
"""Fewer could not reach a late confirmation's share of alpha. It is the default for scripts."""

_PATIENCE, _LEAST_TIMEOUT = 10, 60.0
"""By default, a script's run has hung after this many times the baseline's seconds."""


def _checked(task: Task, rules: Mapping[str, Any]) -> Settings:
    cap = rules.get("max_cost", 1)
    if not (is_number(cap) and 1 <= cap < math.inf):
        raise InputError(f"max_cost is a multiple of the baseline's cost, from 1 up, not {cap!r}.")
    most = _LEAST_SEEDS if isinstance(task, ScriptTask) else MAX_SEEDS
    given = {name: value for name, value in rules.items() if name != "max_cost"}
    settings = Settings("auto", **{"max_seeds": most, **given})
    require_count("max_seeds", settings.max_seeds, least=_LEAST_SEEDS)
    require_known(settings.accept)
    return settings


def tree_rules(
    task: ScriptTask,
    protect: Sequence[str],
    timeout: float | None,
    read_only: Sequence[str],
    folder: Path,
) -> TreeRules:
    """The rules of a campaign whose working tree is the current folder."""
    trees.require_apart(Path.cwd(), folder)
    objective = dataclasses.asdict(task.objective)
    pinned = trees.protected(protect, Path.cwd(), folder)
    return TreeRules(objective, task.epochs, timeout, list(protect), pinned, read_only)


def _require_rebuilt(start: Start, task: Task, training: CampaignTraining, folder: Path) -> None:
    try:
        again = arms.rebuilt(start, folder)
        facts = task_of(start.flags, folder, again).facts() if start.flags else task.facts()
        own = training.identify(again.arm)
    except (Exception, SystemExit) as error:
        raise InputError(
            "The baseline cannot be built from the campaign's copy of its files. Put what it reads "
            f"in its own folder.\n{errors.account(error)}"
        ) from None
    same = own == start.identity or arms.is_alike(own, start.identity, training.identify(again.arm))
    if not (same and arms.same_track(facts, start.track)):
        raise InputError(
            "The baseline's file computes something else each time that it is run. Seed its random "
            "constants and data, as with np.random.default_rng(0)."
        )


def _first_runs(training: CampaignTraining, baseline: Named, log: LedgerFile) -> TreeRules:
    """Run a script's first seeds, which shows that it works and how long it may take."""
    start = training.start
    assert start.tree
    with training.watched() as shown:
        study = shown.screened(0, lambda: baseline, Ledger.of(start).screen(), 2, log.turn)
    slowest = float(study.arms[0].confirmed.chosen.seconds.max())
    patience = max(_PATIENCE, 2 * (start.max_cost or 0))
    usual = max(_LEAST_TIMEOUT, float(math.ceil(patience * slowest)))
    return replace(start.tree, timeout=start.tree.timeout or usual)


def require_startable(
    folder: Path, task: Task, baseline: Idea, rules: Mapping[str, Any], flags: Mapping[str, Any]
) -> None:
    """Refuse what can be refused before anything is written."""
    _checked(task, rules)
    task.space(baseline.arm)
    task.require_direction()
    if (folder / report.FILES[0]).exists():
        raise InputError(f"{folder} holds a report. Give the campaign a folder of its own.")
    names = [*ownership.CAMPAIGN, *(name for name in ("data", "test") if flags.get(name))]
    ownership.require_ours(
        folder, [*names, *ownership.ON_A_TREE] if isinstance(task, ScriptTask) else names
    )


def begin(
    log: LedgerFile,
    task: Task,
    baseline: Idea,
    rules: Mapping[str, Any],
    flags: Mapping[str, Any] | None,
    tree: TreeRules | None,
    of_scripts: ScriptOptions,
) -> CampaignTraining:
    """What trains the new campaign. Its `start` is the event to record."""
    folder, own, facts, arm = log.folder, _checked(task, rules), task.facts(), baseline.arm
    start = Start(
        format_version=FORMAT_VERSION,
        time=now(),
        alpha=float(own.alpha),
        seed=int(own.seed),
        max_seeds=int(own.max_seeds or 0),
        budget=own.budget,
        flops=0.0,
        track=facts,
        name=arm_name(arm, "baseline"),
        identity=Identity("", "", ""),
        source={},
        flags=flags,
        accept=own.accept,
        trials=own.trials and int(own.trials),
        max_cost=rules.get("max_cost") and float(rules["max_cost"]),
        tree=tree,
    )
    if tree:
        names = (ownership.LOCK, *ownership.CAMPAIGN, *ownership.ON_A_TREE)
        with errors.explained(f"write in {folder}"):  # It may lie inside the user's repository.
            folders.put(folder / ".gitignore", "".join(f"/{name}\n" for name in names))
        baseline = baseline._replace(stored=trees.store(arm, Path.cwd(), folder))
        arm = dataclasses.replace(arm, name=start.name)
        arm = trees.frozen(arm, baseline.stored, folder, Path.cwd(), [])
    training = CampaignTraining(task, start, log, of_scripts)
    with training.runner() as runner, baseline.watched():
        identity, flops = runner.identify(arm), most_flops(runner, arm)
        margin = margin_for(own.margin, runner.setup.ideal)
        if own.budget == "compute":
            runner.equalise(flops)
    kept, facts = baseline.kept_in(folder), replace(facts, notes=[*facts.notes, *training.notes])
    found = {"identity": identity, "flops": flops, "source": kept.source, "stored": kept.stored}
    training.start = replace(start, track=facts, margin=margin, **found)
    if baseline.file:
        _require_rebuilt(training.start, task, training, folder)
    if tree:
        training.start = replace(
            training.start, tree=_first_runs(training, Named(start.name, arm), log)
        )
    return training

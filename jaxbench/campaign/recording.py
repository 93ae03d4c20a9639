"""From ideas and finished studies to the events of a campaign's ledger."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jaxbench.campaign import ledger as events
from jaxbench.campaign import screening
from jaxbench.campaign.ledger import ACTIONS, End
from jaxbench.campaign.log import now
from jaxbench.campaign.sources import Idea
from jaxbench.campaign.training import CampaignTraining
from jaxbench.judge.evidence import Evidence
from jaxbench.judge.study import Study
from jaxbench.protocol.settings import MAX_SEEDS, Settings
from jaxbench.protocol.stages import most_flops
from jaxbench.report import report, serial, training
from jaxbench.report.document import CheckRecord
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.experiment import arm_name
from jaxbench.spec.runner import Task

_LEAST_SEEDS = 32
"""Fewer could not reach a late confirmation's share of alpha."""


def gain(evidence: Evidence) -> tuple[float | None, events.Interval, float | None]:
    """The gain, its interval and its spread, as shares of the baseline's score."""
    if evidence.comparison is None or not evidence.scale > 0:
        return None, (None, None), None
    test, unit = evidence.comparison, -evidence.sign / evidence.scale
    low, high = sorted(unit * end for end in test.ci)
    spread = None if test.on_ranks else float(np.std(test.diffs, ddof=1) * abs(unit))
    return unit * test.estimate, (low, high), spread


def start(
    folder: Path,
    task: Task,
    baseline: Idea,
    rules: Mapping[str, Any],
    flags: Mapping[str, Any] | None,
) -> events.Start:
    """The first event, once the rules and the baseline are known to work."""
    if (folder / report.FILES[0]).exists():
        raise InputError(f"{folder} holds a report. Give the campaign a folder of its own.")
    own, facts = Settings("auto", **{"max_seeds": MAX_SEEDS, **rules}), task.facts()
    require_count("max_seeds", own.max_seeds, least=_LEAST_SEEDS)
    trial = CampaignTraining(task, events.first_root(own.seed), folder)
    with trial.runner(None) as runner:
        identity, flops = runner.identify(baseline.arm), most_flops(runner, baseline.arm)
        if own.budget == "compute":
            runner.equalise(flops)
    return events.Start(
        format_version=serial.FORMAT_VERSION,
        time=now(),
        alpha=float(own.alpha),
        seed=int(own.seed),
        max_seeds=int(own.max_seeds or 0),
        budget=own.budget,
        flops=flops,
        track=msgspec.structs.replace(facts, notes=[*facts.notes, *trial.notes]),
        name=arm_name(baseline.arm, "baseline"),
        identity=identity,
        source=baseline.source,
        flags=flags,
    )


def end(
    folder: Path,
    number: int,
    status: events.Status,
    done: Study,
    math: CheckRecord | None,
    runs: int,
) -> End:
    """Save the study's report. Only a win gets the page, which takes as long as a screen."""
    screen, kept = done.settings.seeds != "auto", status == "kept"
    caveat = f"This is a campaign's confirmation, at its share of alpha: {done.settings.alpha:.2g}."
    if screen:
        caveat = "This is a campaign's screen, on seeds that every idea meets. It proves nothing."
    call = f"Attempt {number} of a campaign. Its source is in the ledger."
    document = training.of_run(
        done, None, call, (math, None), None, caveat, screening.WAIVED * screen
    )
    place, (evidence,) = f"attempts/{number}", done.evidence
    saved = report.issue(document, folder / place, pages=kept).folder
    return End(
        status,
        ACTIONS[status],
        *gain(evidence),
        p_value=evidence.comparison.p_value if evidence.comparison else None,
        seeds=done.seeds,
        score=evidence.idea.mean,
        champion_score=evidence.baseline.mean,
        findings=[one for one in document.basis.findings if one.code != "underpowered"],
        runs=runs,
        report=f"{place}/report.{'html' if kept else 'json'}" if saved else None,
    )

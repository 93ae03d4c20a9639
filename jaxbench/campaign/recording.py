"""From ideas and finished studies to the events of a campaign's ledger."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from jaxbench.api import pair, study
from jaxbench.campaign import ledger as events
from jaxbench.campaign import screening, training
from jaxbench.campaign.ledger import ACTIONS, End
from jaxbench.campaign.log import now
from jaxbench.campaign.training import CampaignTraining
from jaxbench.judge.evidence import Evidence
from jaxbench.judge.study import Study
from jaxbench.protocol.stages import MAX_SEEDS, Settings
from jaxbench.report import report, serial
from jaxbench.report.document import CheckRecord
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import Arm, Check, arm_name
from jaxbench.tracks.track import Track

_LEAST_SEEDS = 32
"""Fewer could not reach a late confirmation's share of alpha."""


class Idea(NamedTuple):
    """An arm to try, and the text of each file or function that it came from."""

    arm: Arm
    source: Mapping[str, str]
    math_check: Callable[[], Check | bool] | None = None


def source(arm: Arm) -> dict[str, str]:
    """The text of the arm's own functions, where Python has it."""
    found = {}
    for field in dataclasses.fields(arm):
        with contextlib.suppress(TypeError, OSError):
            if errors.is_users(inspect.getfile(part := getattr(arm, field.name))):
                found[field.name] = inspect.getsource(part)
    return found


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
    track: Track,
    facts: events.TrackFacts,
    baseline: Idea,
    rules: Mapping[str, object],
    flags: Mapping[str, object] | None,
) -> events.Start:
    """The first event, once the rules and the baseline are known to work."""
    if (folder / report.FILES[0]).exists():
        raise InputError(f"{folder} holds a report. Give the campaign a folder of its own.")
    own = Settings("auto", **{"max_seeds": MAX_SEEDS, **rules})  # type: ignore[arg-type]
    errors.require_count("max_seeds", own.max_seeds, least=_LEAST_SEEDS)
    trial = CampaignTraining(track, events.first_root(own.seed), folder)
    with trial.trainer(None) as trainer:
        identity = training.identify(baseline.arm, trainer)
        flops = study.most_flops(baseline.arm, trainer)
        if own.budget == "compute":
            trainer.tracer.equalise(flops)
    facts = msgspec.structs.replace(facts, notes=[*facts.notes, *filter(None, [trial.note])])
    return events.Start(
        format_version=serial.FORMAT_VERSION,
        time=now(),
        alpha=float(own.alpha),
        seed=int(own.seed),
        max_seeds=int(own.max_seeds or 0),
        budget=own.budget,
        flops=flops,
        track=facts,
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
    screen = done.settings.seeds != "auto"
    caveat = (
        "This is a campaign's screen, on seeds that every idea meets. It proves nothing."
        if screen
        else (
            f"This is a campaign's confirmation, at its share of alpha: {done.settings.alpha:.2g}."
        )
    )
    call, waived = (
        f"Attempt {number} of a campaign. Its source is in the ledger.",
        screening.WAIVED * screen,
    )
    document = pair.document(done, None, None, math, call, caveat, waived=waived)
    saved = report.issue_in(document, folder / "attempts" / str(number), whole=status == "kept")
    evidence = done.evidence()[0]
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
        report=saved.relative_to(folder).as_posix() if saved else None,
    )

"""What a finished screen or confirmation makes of its idea, in figures and in words."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import UNSET

from jaxbench.campaign import events
from jaxbench.campaign.events import End, Figures
from jaxbench.campaign.matchup import Matchup
from jaxbench.judge import verdict
from jaxbench.judge.evidence import Evidence, Finding
from jaxbench.judge.study import Study
from jaxbench.report import report, training
from jaxbench.report.document import CheckRecord, Document
from jaxbench.report.prose import percent, percents
from jaxbench.stats.rounding import with_rounding
from jaxbench.stats.significance import proportional_interval

_NOT_OF_A_SCREEN = ("unequal_budget", "underpowered", "unsettled", "tuning_luck")
"""A screen proves nothing, and its champion was tuned before the idea was known."""


def figures(study: Study) -> tuple[Figures, float | None]:
    """What a pair of arms measured, and the standard deviation of the gain over seeds."""
    (evidence,) = study.evidence
    scores = evidence.idea.mean, evidence.baseline.mean
    if evidence.comparison is None or not evidence.scale > 0:
        return Figures(study.seeds, None, (None, None), *scores), None
    test = evidence.comparison
    unit = -evidence.sign / evidence.scale
    ends = test.ci
    champion = np.array(evidence.baseline.scores)
    if not (study.settings.narrow or test.on_ranks) and np.all(champion * champion[0] > 0):
        ends = proportional_interval(champion, evidence.idea.scores, test.alpha * evidence.share)
        ends = with_rounding(dataclasses.replace(test, ci=ends), evidence.rounding).ci
        if test.row_luck:  # The proportional interval does not allow for that.
            ends = min(ends[0], test.ci[0]), max(ends[1], test.ci[1])
    low, high = sorted(unit * end + 0.0 for end in ends)
    spread = None if test.on_ranks else float(np.std(test.diffs, ddof=1) * abs(unit))
    return Figures(study.seeds, unit * test.estimate + 0.0, (low, high), *scores), spread


def _standing(matchup: Matchup) -> str:
    """The gain in a sentence. Margins are shares of what is left to gain, which may be far less."""
    (evidence,) = matchup.pairs[0].evidence
    measured = figures(matchup.pairs[0])[0]
    seeds = f"{measured.seeds} {'screening' if matchup.study.settings.narrow else 'fresh'} seeds"
    if measured.gain is None or not np.isfinite(measured.gain):
        return f"It met the champion on {seeds}"
    has_interval = not matchup.study.settings.narrow and None not in measured.ci
    interval = f" {percents(measured.ci)}" if has_interval else ""
    left = float(evidence.left_to_gain(np.array([evidence.baseline.mean])).item())
    sentence = f"On {seeds}, its gain was {percent(measured.gain)}{interval}"
    if 0 < left < 0.9 * evidence.scale:
        sentence += (
            f", or {percent(measured.gain * evidence.scale / left)} of what was left to gain"
        )
    return sentence


def _bound(matchup: Matchup) -> str:
    names = " and ".join(arm.name for arm in matchup.study.arms[:-1])
    return f"less than {100 * (matchup.no_worse or 0):g}% behind {names}"


def _never_finite(evidence: Evidence) -> bool:
    return not np.isfinite(evidence.idea.scores).any()


def is_negligible(matchup: Matchup) -> bool:
    """Whether a screen's gain is so plainly within the margin that it could not be kept."""
    mean, sd, seeds = matchup.summary
    return not matchup.no_worse and 0 < mean + 3 * sd / seeds**0.5 < matchup.study.margin


def of_screen(matchup: Matchup, least_gain: float) -> End:
    """The end of an idea that goes no further. `least_gain` is in standard deviations."""
    mean, sd, seeds = matchup.summary
    if _never_finite(matchup.pairs[0].evidence[0]):
        return events.ended("invalid", "None of its runs gave a finite score.")
    needed = max(least_gain * sd, 0.0 if matchup.no_worse else matchup.study.margin)
    near_miss = mean > 0 and mean + 2 * sd / seeds**0.5 > needed
    if not matchup.gains.any():
        reason = f"It scored exactly as the champion did, on {seeds} seeds."
    elif is_negligible(matchup) and mean > -matchup.study.margin:
        margin = f"{100 * matchup.study.margin:g}%"
        near_miss = False
        reason = f"{_standing(matchup)}, which is within the campaign's margin of {margin}."
    elif matchup.no_worse:
        why = "The seeds vary too much" if mean > 0 else "That is too low"
        reason = f"{_standing(matchup)}. {why} to show that it is {_bound(matchup)}."
    else:
        small = ", which is too small to confirm at this noise" if mean > 0 else ""
        reason = f"{_standing(matchup)}{small}."
    return events.ended("discarded", reason, near_miss=near_miss)


def of_confirmation(matchup: Matchup) -> End:
    """The end of an idea that was confirmed. Only a planned look can keep it."""
    claim = f"that it is {_bound(matchup) if matchup.no_worse else 'better'}"
    standing = _standing(matchup)
    if matchup.won:
        reason = f"{standing}, which shows {claim}."
        return events.ended("kept", reason, beats_all=matchup.beats_all)
    verdicts = {verdict.practical(decision.evidence) for decision in matchup.claims}
    blocking = [
        finding
        for decision in matchup.claims
        for finding in decision.findings
        if finding.severity == "blocking"
    ]
    if "harms" in verdicts:
        return events.ended("discarded", f"{standing}, which rules out {claim}.")
    if "negligible" in verdicts:
        return events.ended("discarded", f"{standing}, which is within the campaign's margin.")
    if blocking:
        reason = f"{standing}, but {blocking[0].code} withholds the verdict."
        return events.ended("unproven", reason, near_miss=True)
    reason = f"It passed its screen. {standing}, which does not show {claim}."
    return events.ended("unproven", reason, near_miss=matchup.summary[0] > 0)


def document(
    matchup: Matchup, number: int, math: CheckRecord | None, more: Sequence[Finding], diff: str
) -> Document:
    """The report of the idea against the present champion."""
    study = matchup.pairs[0]
    settings = matchup.study.settings
    caveat = "This is a campaign's screen, on seeds that every idea meets. It proves nothing."
    if not settings.narrow:
        caveat = (
            f"This is a campaign's confirmation. Its share of alpha, {settings.alpha / 2:.2g}, is "
            f"the idea's side of a two-sided test at {settings.alpha:.2g}."
        )
    if matchup.no_worse:
        caveat += f" The idea only had to be {_bound(matchup)}."
        if matchup.won and not settings.narrow:
            caveat += " That was shown, so it was kept."
    call = f"jaxbench campaign champion DIR --attempt {number}  # Prints this attempt's source."
    waived = _NOT_OF_A_SCREEN if settings.narrow else ()
    of_run = training.of_run(study, None, call, (math, None), None, caveat, waived)
    findings = [*more, *of_run.basis.findings]
    basis = dataclasses.replace(of_run.basis, findings=findings, diff=diff or UNSET)
    return dataclasses.replace(of_run, basis=basis)


def saved(document: Document, folder: Path, place: str, kept: bool) -> str | None:
    """Save the report, and give its path within `folder`. Only a win gets the slower page."""
    is_saved = report.issue(document, folder / place, pages=kept).folder
    return f"{place}/report.{'html' if kept else 'json'}" if is_saved else None

"""Rules about the arms' final scores and costs."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxbench.judge import verdict
from jaxbench.judge.evidence import SHARED_ROWS, ArmEvidence, Evidence, with_test
from jaxbench.judge.rules.base import Fault, Results, Unchecked, exceeds_noise
from jaxbench.judge.rules.runs import ScoredRuns
from jaxbench.spec.errors import listing
from jaxbench.spec.runs import finite_mean
from jaxbench.stats.power import fewest_pairs
from jaxbench.stats.significance import needs_welch

LEARNED = 0.05
"""An arm must cover this share of the way from the constant predictor to the ideal score."""

CAPACITY = 1.2
COARSE = 0.2
"""Eight seeds should find a gain of this share. An open question is a fault if they could not."""


def _gains(evidence: Evidence, arm: ArmEvidence, reference: str) -> list[float] | None:
    """The arm's finite advantages over a reference, by seed if possible; None if unknown."""
    scores = arm.scores or ([] if arm.mean is None else [arm.mean])
    others = evidence.references.get(reference)
    if not (scores and others and np.isfinite(others).all()):
        return None
    paired = others if len(others) == len(scores) else np.mean(others)
    gains = evidence.sign * np.subtract(paired, scores)
    return list(gains[np.isfinite(gains)].tolist())


def not_learned(evidence: Evidence) -> Results:
    """An arm is not clearly better than the constant predictor."""
    for role, arm in evidence.arms.items():
        gains = _gains(evidence, arm, "constant")
        if gains is None:
            yield Unchecked(f"it needs the {role}'s score and the constant predictor's")
        elif gains:
            constant = finite_mean(evidence.references["constant"])
            # Zero is the natural end of a loss, but says nothing about how high a score can go.
            unbounded = evidence.higher_is_better and evidence.ideal is None
            room = 0.0 if unbounded else abs(constant - (evidence.ideal or 0.0))
            if not (np.mean(gains) > LEARNED * room and exceeds_noise(gains, 2)):
                yield Fault(
                    role,
                    f"Its score, {constant - evidence.sign * np.mean(gains):.4g}, is not clearly "
                    f"better than a constant predictor's {constant:.4g}. Train for longer, tune "
                    "the step size on jb.log, or check the model and the data. "
                    f"{'Higher' if evidence.higher_is_better else 'Lower'} was taken to be better; "
                    "if that is wrong, set the track's higher_is_better.",
                    blocks=role == "baseline",
                )


def below_linear(evidence: Evidence) -> Results:
    """The baseline loses to a linear model."""
    gains = _gains(evidence, evidence.baseline, "linear")
    if gains is None:
        yield Unchecked("it needs the baseline's score and a linear model's")
    elif gains and exceeds_noise([-gain for gain in gains], 2):
        linear = finite_mean(evidence.references["linear"])
        yield Fault(
            "baseline",
            f"Its score, {linear - evidence.sign * np.mean(gains):.4g}, is worse than a linear "
            f"model's {linear:.4g}, so beating it says little. Change the length of training or "
            "the model.",
        )


def failed_runs(evidence: Evidence) -> Results:
    """Runs failed without diverging.

    That says nothing about a method, so no verdict may rest on it.
    """
    if not (evidence.lost and evidence.comparison):
        return
    masks = [np.isin(np.arange(len(arm.scores)), arm.lost) for arm in evidence.arms.values()]
    test = evidence.comparison
    alone = dataclasses.replace(evidence, row_luck=test.row_luck)
    case = ScoredRuns(with_test(alone, test.alpha), test.alpha)
    yield Fault(
        None,
        f"Some runs failed without diverging ({case.where(masks)}); the limitations give the first "
        "reason. Mend the cause, and repeat the command: with --out, only those are trained again.",
        blocks=case.depends_on(masks),
    )


def diverged(evidence: Evidence) -> Results:
    """A seed ended with no finite score. Tuning trials that diverge only rank last."""
    for role, arm in evidence.arms.items():
        unscored = (seed for seed, score in enumerate(arm.scores) if not math.isfinite(score))
        failed = [seed for seed in unscored if seed not in arm.lost]
        if not arm.scores:
            yield Unchecked(f"the {role}'s per-seed scores are not given")
        elif failed:
            yield Fault(
                role,
                f"{len(failed)} of {len(arm.scores)} runs ended with no finite score (index "
                f"{listing(failed)}). Each counts as the worst score, and the test is on ranks. "
                "Lower the step size, clip the gradients, or look for a NaN in the update.",
                blocks=role == "baseline" and len(failed) == len(arm.scores),
            )


def diverged_later(evidence: Evidence) -> Results:
    """A run was scored at its best point, and went on to diverge."""
    for role, arm in evidence.arms.items():
        pairs = zip(arm.scores, arm.curves, strict=False)
        late = [
            k
            for k, (score, curve) in enumerate(pairs)
            if curve and math.isfinite(score) and not math.isfinite(curve[-1])
        ]
        if late:
            yield Fault(
                role,
                f"{len(late)} of {len(arm.scores)} runs diverged after the point at which they "
                f"were scored (index {listing(late)}). The method relies on being stopped in time.",
            )


def _search_scores(arm: ArmEvidence) -> list[float]:
    """Every score and loss of the trials that looked for the arm's walls and list values."""
    scores = []
    for trial in arm.sweep:
        if trial.stage not in ("centre", "noise"):
            scores += [*trial.scores, trial.loss or 0.0]
    return scores


def _tuned_alike(evidence: Evidence) -> bool:
    """Each arm draws its own hypercubes, but both look for walls on the same runs."""
    a = _search_scores(evidence.baseline)
    b = _search_scores(evidence.idea)
    return len(a) == len(b) and any(np.nan_to_num(a)) and np.allclose(a, b, 1e-7, 0, equal_nan=True)


def identical_arms(evidence: Evidence) -> Results:
    """Both arms gave the same scores."""
    a = evidence.baseline.scores
    b = evidence.idea.scores
    if not (a and b):
        yield Unchecked("it needs both arms' per-seed scores")
    elif len(a) == len(b) and np.allclose(a, b, rtol=1e-7, atol=0):
        yield Fault(
            "idea",
            f"Both arms have the same score on all {len(a)} seeds. Check that the idea is wired "
            "in, and that the task is hard enough to tell them apart.",
        )
    elif _tuned_alike(evidence):
        yield Fault(
            "idea",
            "Both arms had the same scores in every tuning run, so they differ only by the luck "
            "of their trials. Check that the idea is wired in.",
            blocks=verdict.practical(evidence) in ("helps", "harms"),
        )


def capacity_mismatch(evidence: Evidence) -> Results:
    """Parameters or compute differ by more than 20%."""
    a = evidence.baseline.cost
    b = evidence.idea.cost
    if a is None or b is None or None in (a.parameters, b.parameters, a.flops_per_step):
        yield Unchecked("the arms' parameter counts and compute are not given")
        return
    sizes: dict[str, Any] = {"parameters": (a.parameters, b.parameters)}
    if a.steps and b.steps and a.steps != b.steps:
        sizes["FLOPs in all"] = (
            a.steps * (a.flops_per_step or 0),
            b.steps * (b.flops_per_step or 0),
        )
    else:
        sizes["FLOPs a step"] = (a.flops_per_step, b.flops_per_step)
    facts = [
        f"{idea:,} {what} against the baseline's {baseline:,}"
        for what, (baseline, idea) in sizes.items()
        if max(baseline, idea) > CAPACITY * min(baseline, idea)
    ]
    if facts:
        yield Fault(
            "idea",
            f"It has {', and '.join(facts)}. A difference may come from size or compute alone; "
            "also compare with a baseline of equal cost.",
        )


def unequal_batch(evidence: Evidence) -> Results:
    """The arms trained at different batch sizes."""
    a = evidence.baseline.cost
    b = evidence.idea.cost
    if a and b and a.batch_size and b.batch_size and a.batch_size != b.batch_size:
        yield Fault(
            "idea",
            f"It takes {b.steps:,} steps at batch size {b.batch_size:,}, against the baseline's "
            f"{a.steps:,} at {a.batch_size:,}. Unless that is the idea, give both the same.",
        )


def unequal_spread(evidence: Evidence) -> Results:
    """Of two unpaired samples, the smaller is the noisier."""
    test = evidence.comparison
    (few, many) = sorted(evidence.arms.values(), key=lambda arm: len(arm.scores))
    if test and not test.diffs and len(few.scores) < len(many.scores):
        a, b = (np.array(arm.scores)[np.isfinite(arm.scores)] for arm in (few, many))
        if min(len(a), len(b)) > 1 and needs_welch(a, b):
            if test.on_ranks:
                remedy = "The test on ranks cannot allow for that"
            else:
                remedy = (
                    "So Welch's t-test had to agree with the permutation test, and it is "
                    "approximate"
                )
            yield Fault(
                None,
                f"The spreads are unequal: {few.name} has sd {a.std(ddof=1):.3g} on {len(a)} "
                f"runs, and {many.name} {b.std(ddof=1):.3g} on {len(b)}. {remedy}. Give both the "
                "same number of runs.",
                blocks=test.on_ranks and test.significant,
            )


def shared_rows(evidence: Evidence) -> Results:
    """The seeds share test rows, whose luck is too large to settle the question."""
    test = evidence.comparison
    if test and test.row_luck and verdict.needs_rows(evidence):
        yield Fault(
            None,
            "The seeds share their test rows, whose luck alone could make a difference of "
            f"{2 * test.row_luck.error:.3g}. More seeds cannot settle this, but more rows can. For "
            f"a verdict about these very rows, pass --accept {SHARED_ROWS}.",
        )


def underpowered(evidence: Evidence) -> Results:
    """The seeds cannot settle the question."""
    test = evidence.comparison
    if test is None:
        yield Unchecked("it needs per-seed scores")
        return
    least = fewest_pairs(evidence.level)
    count = len(test.diffs)
    settle = verdict.seeds_to_settle(evidence)
    remedy = "Start afresh with more seeds."
    if settle:
        remedy = f"About {settle[0]} fresh seeds would detect a difference of {settle[1]:.3g}."
    if test.significant or verdict.needs_rows(evidence):
        return
    if count and count < least:
        family = f" after correcting for {evidence.rivals} rivals" if evidence.rivals > 1 else ""
        family += " after the earlier looks" if evidence.seen else ""
        yield Fault(
            None,
            f"{count} pairs cannot reach p <= {test.alpha:g}{family}, whatever the scores; that "
            f"takes at least {least}. {remedy}",
        )
    elif not count and not test.on_ranks and math.isinf(test.ci[0]):
        yield Fault(None, f"So few runs cannot reach p <= {test.alpha:g}. Use four or more an arm.")
    elif verdict.practical(evidence) == "inconclusive" and test.mde_80 > COARSE * evidence.scale:
        yield Fault(
            None,
            f"These seeds reliably detect only a difference above {test.mde_80:.3g}, against a "
            f"baseline score of {evidence.scale:.3g}. {remedy}",
        )


def math_check_failed(evidence: Evidence) -> Results:
    """The idea's own analytic check fails."""
    if evidence.math_passed is None:
        yield Unchecked("no math check is reported")
    elif not evidence.math_passed:
        yield Fault(
            "idea",
            "The math check failed, so what was trained is not the idea as stated. "
            "Mend the implementation or the check.",
            blocks=True,
        )

"""Finding the evidence in a report, ours or another tool's, whatever its layout."""

import dataclasses
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_args

import msgspec
import numpy as np

from jaxbench import stats
from jaxbench.judge.evidence import (
    FILE_FINDINGS,
    ArmEvidence,
    Cost,
    Evidence,
    Finding,
    RangeEvidence,
    compare_scores,
    with_test,
)
from jaxbench.judge.looks import Look
from jaxbench.spec import direction
from jaxbench.spec.errors import InputError
from jaxbench.spec.space import is_number, step_size_in
from jaxbench.stats.significance import RowLuck
from jaxbench.tuning.pinned import Rescaled
from jaxbench.tuning.search import Stage, Trial
from jaxbench.tuning.settings import margin_for

T = TypeVar("T")

JsonObject: TypeAlias = Mapping[str, Any]
"""An object in a report. Another tool may have written it, so a key can hold any value."""

FRIEDMAN = {"constant": (24.9,), "linear": (7.1,)}
"""Mean test MSE on Friedman #1 with unit noise, of its mean and of least squares on 400 rows."""

_DECIMAL = re.compile(r"\d*\.?\d+(e[-+]?\d+)?", re.IGNORECASE)


class Reading(NamedTuple):
    """A report's comparisons, its own statement of the result, and what had to be assumed."""

    family: list[Evidence]
    body: JsonObject
    assumed: list[str]
    looks: list[Look]


def _is_report(value: JsonObject) -> bool:
    has_arms = all(isinstance(value.get(role), dict) for role in ("baseline", "idea"))
    return has_arms or "bench_report" in value or "arms" in value or value.get("kind") == "suite"


def find_json(text: str, source: str) -> JsonObject:
    """The report in `text`, which may have prose around it."""
    decoder = json.JSONDecoder()
    position = 0
    while start := re.compile(r'\{\s*"').search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except RecursionError:
            break
        except json.JSONDecodeError as error:
            # A part of a broken report must not pass for the whole of one.
            if re.search('"(bench_report|baseline|arms|cells)"', text[start.start() : error.pos]):
                raise InputError(
                    f"{source} is cut short or is not valid JSON (line {error.lineno}: "
                    f"{error.msg}). Give the whole report."
                ) from None
            position = max(error.pos, start.end())
        else:
            if _is_report(value):
                return dict(value)
    raise InputError(
        f"{source} holds no complete benchmark report. "
        "Expected a JSON object with `bench_report`, or with `baseline` and `idea`."
    )


def _mapping(value: object) -> JsonObject:
    return value if isinstance(value, Mapping) else {}


def _first(record: JsonObject, *names: str) -> Any:
    return next((record[name] for name in names if record.get(name) is not None), None)


def _nested(value: object) -> Iterator[tuple[str, object]]:
    for name, child in _mapping(value).items():
        yield name, child
        yield from _nested(child)


def _score(value: Any) -> float:
    try:
        score = math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"The report has {value!r:.40} where a number belongs. Mend it.") from None
    return score if math.isfinite(score) else math.nan


def _scores(values: object) -> tuple[float, ...]:
    if not isinstance(values, list | None):
        raise InputError(f"The report has {str(values)[:40]!r} where a list of scores belongs.")
    return tuple(map(_score, values or ()))


def _rows(values: object) -> list[tuple[float, ...]]:
    """Equally long lists of scores, one for each seed; none if `values` is anything else."""
    rows = _listed(values)
    regular = all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows)
    return list(map(_scores, rows)) if regular else []


def _trial(entry: JsonObject) -> Trial:
    config = _mapping(_first(entry, "cfg", "config"))
    mean = _score(entry["mean"]) if "mean" in entry else None
    loss = _score(entry["loss"]) if "loss" in entry else None
    stage = entry["stage"] if entry.get("stage") in get_args(Stage) else None
    return Trial(config, mean, _scores(entry.get("per_seed")), loss, stage)


def _sweep(role: str, record: JsonObject, body: JsonObject, best: JsonObject) -> tuple[Trial, ...]:
    """The arm's sweep: a list of trials, scores by step size, or only the values of each knob."""
    nested = dict(_nested(body))
    listed = record.get("sweep") or _first(nested, f"{role}_sweep", f"{role}_grid")
    if isinstance(listed, list):
        return tuple(_trial(entry) for entry in listed if isinstance(entry, Mapping))
    nearby = _mapping(nested.get(f"{role}_nearby_settings"))
    step_size = step_size_in(best)
    if step_size and nearby and all(map(_DECIMAL.fullmatch, nearby)):
        runs = {float(value): _scores(scores) for value, scores in nearby.items() if scores}
        return tuple(
            Trial({**best, step_size: value}, float(np.mean(scores)), scores)
            for value, scores in runs.items()
        )
    axes: dict[str, Any] = {
        knob: _first(record, f"sweep_{knob}", f"sweep_{knob}s")
        or nested.get(f"{role}_{knob}_union")
        for knob in best
    }
    axes = {knob: values for knob, values in axes.items() if isinstance(values, list)}
    grid = itertools.islice(itertools.product(*axes.values()), 10_000) if axes else ()
    return tuple(Trial({**best, **dict(zip(axes, point, strict=True))}, None) for point in grid)


def _knob(name: str, value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value)
    # YAML reads 1e-3 as text, and reports inherit that from their configuration files.
    if isinstance(value, str) and step_size_in([name]) and _DECIMAL.fullmatch(value):
        return float(value)
    return value


def _hashable(config: JsonObject) -> dict[str, Any]:
    return {name: _knob(name, value) for name, value in config.items()}


def _arm(role: str, given: object, body: JsonObject) -> ArmEvidence:
    record = _mapping(given)
    results = {**record, **_mapping(record.get("full"))}
    scores = _scores(results.get("per_seed"))
    stated = _first(results, "mean", "full_mean")
    if not scores and stated is None:
        raise InputError(f"The report gives no scores for the {role}: no `per_seed` and no `mean`.")
    best = _mapping(_first(record, "best_cfg", "selected_cfg", "cfg", "config"))
    sweep = tuple(t._replace(config=_hashable(t.config)) for t in _sweep(role, record, body, best))
    knobs = [*best, *(knob for trial in sweep for knob in trial.config)]
    trials = record.get("trials_per_seed")
    lost_seeds = _converted(record.get("lost_seeds"), list[int], [])
    return ArmEvidence(
        name=str(record.get("name", role)),
        scores=scores,
        mean=float(np.mean(scores)) if scores else _score(stated),
        best=_hashable(best) if best or "best_cfg" in record else None,
        sweep=sweep,
        step_size=record["step_size"] if record.get("step_size") in knobs else step_size_in(knobs),
        trials=trials if isinstance(trials, int) else None,
        cost=_converted(record.get("cost"), Cost, None),
        windows=[_scores(row) for row in _listed(record.get("per_seed_trials")) if _listed(row)],
        curves=_rows(record.get("curves")),
        ranges=_converted(record.get("ranges"), dict[str, RangeEvidence], {}),
        lost=[k for k in lost_seeds if k in range(len(scores))],
        configs=[_hashable(_mapping(config)) for config in _listed(record.get("per_seed_cfg"))],
        validation=_scores(_listed(record.get("per_seed_validation"))),
        rescaled=_converted(record.get("rescaled"), Rescaled, None),
    )


def _converted(value: object, kind: type[T], otherwise: Any) -> T:
    """`value` as a `kind`, or else `otherwise`. Another tool may give our keys other meanings."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return otherwise


def _references(
    body: JsonObject, higher: bool, assumed: list[str]
) -> Mapping[str, tuple[float, ...]]:
    if given := _mapping(body.get("references")):
        return {
            name: _scores(entry.get("per_seed")) if isinstance(entry, Mapping) else (_score(entry),)
            for name, entry in given.items()
        }
    if str(body.get("track")).strip().lower() == "tabular" and not higher:
        assumed.append(
            "The track `tabular` is taken to be Friedman #1 with noise sd 1, scored as MSE in "
            f"original units: a constant predictor scores {FRIEDMAN['constant'][0]} and a linear "
            f"model {FRIEDMAN['linear'][0]}."
        )
        return FRIEDMAN
    if "track" in body:
        assumed.append(f"Nothing is assumed about the track `{body['track']}`, or its references.")
    return {}


def _higher_is_better(body: JsonObject, assumed: list[str]) -> bool | None:
    """By what the report states, or else by its metric's name. None if neither tells."""
    stated = str(body.get("metric_direction", "")).lower()
    higher, lower = (bool(re.search(words, stated)) for words in ("high|max", "low|min"))
    if higher != lower:
        return higher
    is_friedman = str(body.get("track")).strip().lower() == "tabular"
    named = direction.says_higher(str(body.get("metric", "MSE" if is_friedman else "")))
    way = "higher" if named else "lower"
    assumed.append(f"The report gives no clear `metric_direction`; {way} is taken to be better.")
    return named


def _fraction(record: JsonObject, name: str, default: float) -> float:
    return float(record[name]) if is_number(record.get(name)) else default


def _comparison(evidence: Evidence, body: JsonObject) -> stats.Comparison | None:
    baseline = evidence.baseline.scores
    idea = evidence.idea.scores
    alpha = _fraction(body, "alpha", 0.05)
    paired = body.get("paired") is not False
    if min(len(baseline), len(idea)) > 1 and (len(baseline) == len(idea) or not evidence.relative):
        return with_test(evidence, alpha, paired).comparison
    if not (baseline and idea):
        idea = _scores(_mapping(body.get("comparison")).get("per_seed_diffs"))
        baseline = (0.0,) * len(idea)
    if min(len(baseline), len(idea)) < 2:
        return None
    return compare_scores(baseline, idea, evidence.higher_is_better, alpha, paired, evidence.share)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _looks(body: JsonObject) -> list[Look]:
    try:
        return msgspec.convert(body.get("looks") or [], list[Look])
    except msgspec.ValidationError as error:
        raise InputError(f"The report's `looks` cannot be read ({error}). Mend them.") from None


def _tuned_apart(body: JsonObject, arms: list[ArmEvidence]) -> bool:
    """Whether the report says so, and backs each sweep mean with validation scores of its own."""
    return body.get("tuned_on") == "validation" and all(
        trial.scores and np.isclose(np.mean(trial.scores), trial.mean or 0.0, equal_nan=True)
        for arm in arms
        for trial in arm.sweep
    )


def _file_findings(body: JsonObject, idea: ArmEvidence) -> list[Finding]:
    """What was found in a file or in logs that the audit cannot see, and so takes on trust."""
    stated = _converted(body.get("findings"), list[Finding], [])
    codes = set(FILE_FINDINGS) - ({"failed_runs"} if "seeds_asked" in body else set())
    kept = [
        finding for finding in stated if finding.code in codes and finding.arm in (None, idea.name)
    ]
    return [dataclasses.replace(finding, arm=None) for finding in kept]


def _row_luck(body: JsonObject, idea: str) -> RowLuck | None:
    """What the report states of its shared test rows, for this rival."""
    entries = (entry for entry in map(_mapping, _listed(body.get("ranking"))))
    holder = next((entry for entry in entries if entry.get("name") == idea), body)
    return _converted(_mapping(holder.get("comparison")).get("row_luck"), RowLuck, None)


def read(document: JsonObject, accept: Sequence[str] = ()) -> Reading:
    """The evidence in a whole report or a bare `bench_report`, with its statistics recomputed."""
    body = _mapping(document.get("bench_report", document))
    assumed = list[str]()
    listed = body.get("arms")
    records = listed if isinstance(listed, list) else [body.get("baseline"), body.get("idea")]
    if len(records) < 2:
        raise InputError("The report has fewer than two arms, so there is nothing to audit.")
    arms = [_arm("idea" if k else "baseline", record, body) for k, record in enumerate(records)]
    stated = _higher_is_better(body, assumed)
    higher = bool(stated)
    looks = _looks(body)
    alpha = _fraction(body, "alpha", 0.05)
    share = looks[-1].alpha / alpha if looks and 0 < looks[-1].alpha < alpha else 1.0
    ideal = body["ideal"] if is_number(body.get("ideal")) else None
    signature = _mapping(body.get("mechanism_signature"))
    math_check = _mapping(signature.get("math_check")).get("pass")
    confirmed = signature.get("confirmed")
    shared = Evidence(
        arms[0],
        arms[0],
        higher,
        comparison=None,
        references=_references(body, higher, assumed),
        ideal=ideal,
        margin=_fraction(body, "margin", margin_for(None, ideal)),
        math_passed=bool(math_check) if isinstance(math_check, int) else None,
        tuned_apart=_tuned_apart(body, arms),
        margin_binds=body.get("margin_binds") is not False,
        share=min(1.0, _fraction(body, "share", share)) or 1.0,
        seen=[n for n in _listed(body.get("seeds_seen")) if isinstance(n, int)],
        shared_offsets=not looks,
        relative=body.get("relative") is True,
        target=is_number(body.get("target")),
        in_campaign=body.get("in_campaign") is True,
        mechanism_confirmed=None if confirmed is None else bool(confirmed),
        retuned=body.get("protocol") == "retune",
        accepted=[*_converted(body.get("accepted"), list[str], []), *accept],
        rounding=_fraction(body, "rounding", 0.0),
        as_written=body.get("tuned_on") == "validation"
        and not any(arm.ranges or arm.sweep[1:] for arm in arms),
    )
    unclear = "The report does not say which way is better, so give it a `metric_direction`."
    doubts = [Finding("direction", "blocking", None, unclear)] if stated is None else []
    family = [
        dataclasses.replace(
            shared,
            idea=idea,
            findings=[*doubts, *_file_findings(body, idea)],
            row_luck=_row_luck(body, idea.name),
        )
        for idea in arms[1:]
    ]
    compared = [dataclasses.replace(e, comparison=_comparison(e, body)) for e in family]
    return Reading(compared, body, assumed, looks)

"""A document to and from the JSON that `report.schema.json` describes."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import msgspec

from jaxbench.report import document as d

Json: TypeAlias = dict[str, Any]
T = TypeVar("T")

FORMAT_VERSION = 1


def strict(value: object) -> Any:
    """`value` in plain JSON types, with null for every number that is not finite."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {
            str(name): strict(item) for name, item in value.items() if item is not msgspec.UNSET
        }
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _flat(*parts: object) -> Json:
    return {name: value for part in parts for name, value in strict(part or {}).items()}


def _arm(arm: d.ArmRecord) -> Json:
    return _without("chosen", _flat(dataclasses.replace(arm, chosen=None), arm.chosen))


def _without(name: str, keys: Json) -> Json:
    return {key: value for key, value in keys.items() if key != name}


def _check(key: str, check: d.CheckRecord | None) -> Json:
    return {key: check.passed, **_without("passed", _flat(check))} if check else {key: None}


def to_json(document: d.Document) -> Json:
    """The contents of `report.json`, but for its list of files."""
    kind, arms = document.front.kind, [_arm(arm) for arm in document.arms]
    top = _flat(document.front, document.outcome)
    body = _flat(document.training, document.basis, document.reach)
    if document.ranking:
        return top | body | {"ranking": strict(document.ranking), "arms": arms}
    body["comparison"] = strict(document.comparison)
    if kind == "audit":
        return top | body | {"arms": arms}
    if kind == "compare":
        return top | body | {"baseline": arms[0], "idea": arms[1]}
    mechanism, math_check = document.mechanism_check, _check("pass", document.math_check)
    body["mechanism_signature"] = _check("confirmed", mechanism) | {"math_check": math_check}
    body |= {"baseline": arms[0], "idea": arms[1] | arms[1]["full"]}
    ok = int(mechanism.passed) if mechanism else None
    return top | {"mechanism_ok": ok, "bench_report": {"bench_version": 1, **body}}


def version_of(stored: Json) -> int:
    """The format of a stored report."""
    return int(stored.get("bench_report", stored)["format_version"])


def _if_there(key: str, keys: Json, kind: type[T]) -> T | None:
    return msgspec.convert(keys, kind) if key in keys else None


def _read_check(key: str, keys: Json) -> d.CheckRecord | None:
    if keys.get(key) is None:
        return None
    return d.CheckRecord(bool(keys[key]), str(keys["claim"]), keys["observed"])


def from_json(stored: Json) -> d.Document:
    """The reverse of `to_json`, for any release of this format. Unknown keys are passed over."""
    body: Json = stored.get("bench_report", stored)
    arms = body.get("arms") or [body["baseline"], body["idea"]]
    signature = body.get("mechanism_signature", {})
    return d.Document(
        front=msgspec.convert(stored, d.Front),
        basis=msgspec.convert(body, d.Basis),
        arms=[
            msgspec.convert(arm | {"chosen": arm if "run_ids" in arm else None}, d.ArmRecord)
            for arm in arms
        ],
        outcome=_if_there("practical_verdict", stored, d.Outcome),
        comparison=msgspec.convert(body.get("comparison"), d.Test | None),
        training=_if_there("protocol", body, d.Training),
        ranking=msgspec.convert(body.get("ranking", ()), Sequence[d.Standing]),
        math_check=_read_check("pass", signature.get("math_check", {})),
        mechanism_check=_read_check("confirmed", signature),
        reach=_if_there("assumed", stored, d.Reach),
    )

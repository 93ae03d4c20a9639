"""A document to and from the JSON that the schema of its kind describes."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import msgspec

from jaxbench.report import document as d
from jaxbench.report.benchmarks.document import Benchmark
from jaxbench.report.suites.document import Suite
from jaxbench.spec.errors import encodable

AnyDocument: TypeAlias = d.Document | Suite | Benchmark
JsonValue: TypeAlias = Any
"""Parsed JSON, whose shape only a schema describes."""

Json: TypeAlias = dict[str, JsonValue]
JsonView: TypeAlias = Mapping[str, JsonValue]
"""A JSON object that is only read."""

T = TypeVar("T")

FORMAT_VERSION = 1


def finite(value: T, text: Callable[[str], str] = encodable) -> T:
    """`value` with None for every number that is not finite, and lists for arrays and tuples.

    Dataclasses keep their types. Any other object that JSON cannot hold becomes its text.
    Every text goes through `text`, which by default escapes the bytes that are not UTF-8.
    """
    plain: Any = value
    if dataclasses.is_dataclass(plain) and not isinstance(plain, type):
        fields = {
            field.name: finite(getattr(plain, field.name), text)
            for field in dataclasses.fields(plain)
        }
        plain = copy.copy(plain)
        vars(plain).update(fields)
        return cast(T, plain)
    if hasattr(plain, "_asdict"):
        plain = plain._asdict()
    elif hasattr(plain, "tolist"):
        plain = plain.tolist()
    if isinstance(plain, Mapping):
        plain = {text(str(name)): finite(element, text) for name, element in plain.items()}
    elif isinstance(plain, list | tuple):
        plain = [finite(element, text) for element in plain]
    elif isinstance(plain, float):
        plain = plain if math.isfinite(plain) else None
    elif not isinstance(plain, int | msgspec.UnsetType | None):
        plain = text(str(plain))
    return cast(T, plain)


def strict(value: object) -> JsonValue:
    """`value` in plain JSON types, with null for every number that is not finite."""
    return msgspec.to_builtins(finite(value))


def _flat(*parts: object) -> Json:
    return {key: value for part in parts for key, value in msgspec.to_builtins(part or {}).items()}


def _without(name: str, keys: Json) -> Json:
    return {key: value for key, value in keys.items() if key != name}


def _arm(arm: d.ArmRecord) -> Json:
    return _without("chosen", _flat(dataclasses.replace(arm, chosen=None), arm.chosen))


def _check(key: str, check: d.CheckRecord | None) -> Json:
    return {key: check.passed, **_without("passed", _flat(check))} if check else {key: None}


def to_json(document: AnyDocument) -> Json:
    """The contents of `report.json` for a `finite` document, but for its list of files."""
    if not isinstance(document, d.Document):
        return _flat(document)
    kind = document.front.kind
    arms = [_arm(arm) for arm in document.arms]
    top = _flat(document.front, document.outcome)
    if kind in ("run", "race"):
        top["against_standard"] = _flat(document.against_standard) or None
    body = _flat(document.training, document.basis, document.reach)
    if document.ranking:
        return top | body | {"ranking": list(map(_flat, document.ranking)), "arms": arms}
    if document.parts:
        effects = {"parts": document.parts, "interactions": document.interactions}
        return top | body | _flat(effects) | {"arms": arms}
    body["comparison"] = _flat(document.comparison) or None
    if kind == "audit":
        return top | body | {"arms": arms}
    if kind == "compare":
        return top | body | {"baseline": arms[0], "idea": arms[1]}
    mechanism = document.mechanism_check
    math_check = _check("pass", document.math_check)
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


def from_json(stored: Json) -> AnyDocument:
    """The reverse of `to_json`, for any release of this format. Unknown keys are passed over."""
    if stored.get("kind") == "suite":
        return msgspec.convert(stored, Suite)
    if stored.get("kind") == "benchmark":
        return msgspec.convert(stored, Benchmark)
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
        parts=msgspec.convert(body.get("parts", ()), Sequence[d.PartGain]),
        against_standard=msgspec.convert(stored.get("against_standard"), d.AgainstStandard | None),
        interactions=msgspec.convert(body.get("interactions", ()), Sequence[d.PartGain]),
    )

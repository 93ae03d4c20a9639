"""What an output folder keeps of its better arm's model, and what an export holds."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from jaxbench.spec.encoding import Encoding

FOLDER = "model"
RECORD = "export.json"
PROGRAM = "model.jaxexport"
WEIGHTS = "weights"
SOURCE = "source"
KEPT = "model.json"
FORMAT_VERSION = 1


class Scaling(msgspec.Struct, frozen=True):
    """From a value to `value * gain + offset`, along the last axis, in 64 bits."""

    gain: Sequence[float]
    offset: Sequence[float]


class SeedModel(msgspec.Struct, frozen=True):
    """One seed's model. The program takes lists of arrays, which `weights` and `inputs` name.

    Attributes:
        program: The name of its file.
        knobs: All of the run's. The program takes the values of `model_knobs`.
        key: For any noise that the model draws even in evaluation.
        scalings: For each input, how it is standardised; null if it is not.
        target: From the model's outputs to the target's own units, if they differ.
    """

    run_id: str
    program: str
    weights: Sequence[str]
    inputs: Sequence[str]
    knobs: Mapping[str, Any]
    model_knobs: Sequence[float]
    key: Sequence[int]
    scalings: Sequence[Scaling | None]
    target: Scaling | None


class Kept(msgspec.Struct, frozen=True):
    """The contents of `model/model.json`. If the model could not be kept, `lacking` says why."""

    format_version: int
    arm: str
    encoding: Encoding
    sources: Mapping[str, str]
    seeds: Sequence[SeedModel]
    lacking: str | None = None


class ExportRecord(msgspec.Struct, frozen=True):
    """The contents of `export.json`. `score` is this seed's test score."""

    kind: Literal["export"]
    format_version: int
    arm: str
    seed: int
    metric: str
    score: float | None
    encoding: Encoding
    model: SeedModel

"""The names of everything built in. Imports nothing heavy, so that listing them is instant."""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxbench.spec.errors import unknown


class Definition(NamedTuple):
    """Where something is defined, as `module:name`, and one line about it."""

    target: str
    summary: str


TRACKS = {
    "tabular": Definition(
        "jaxbench.tracks.friedman:TRACK", "Friedman #1 regression; mlp_tiny; MSE"
    ),
    "vision": Definition(
        "jaxbench.tracks.digits:TRACK", "8x8 handwritten digits; cnn_small; accuracy"
    ),
    "sequence": Definition(
        "jaxbench.tracks.markov:TRACK", "next token of a Markov source; transformer_tiny; nats"
    ),
    "dynamics": Definition(
        "jaxbench.tracks.pendulum:SMOOTH", "next state of a controlled pendulum; rnn_small; MSE"
    ),
    "dynamics_friction": Definition(
        "jaxbench.tracks.pendulum:FRICTION", "the pendulum with dry friction; rnn_small; MSE"
    ),
    "language": Definition(
        "jaxbench.tracks.language:TRACK", "one pass over a generated text; decoder; nats"
    ),
    "images": Definition(
        "jaxbench.tracks.images:TRACK", "generated pictures, with augmentation; resnet; accuracy"
    ),
}

SIZES = ("small", "medium", "large")
SIZED_TRACKS = {
    name: TRACKS[name]._replace(target=f"jaxbench.tracks.{name}:sized")
    for name in ("language", "images")
}
"""The tracks that come in `SIZES`, as functions of the size."""

MODELS = {
    "mlp_tiny": Definition("jaxbench.models.networks:MLP", "64-64 ReLU MLP"),
    "cnn_small": Definition(
        "jaxbench.models.networks:CNN", "two 3x3 convolutions and a linear layer"
    ),
    "rnn_small": Definition("jaxbench.models.networks:GRU", "32-unit GRU"),
    "transformer_tiny": Definition(
        "jaxbench.models.networks:Transformer", "one causal block, width 32"
    ),
    "decoder": Definition(
        "jaxbench.models.networks:Decoder", "two causal blocks of width 64, with untied embeddings"
    ),
    "resnet": Definition(
        "jaxbench.models.networks:ResNet", "three residual stages with batch norm"
    ),
    "gpt": Definition(
        "jaxbench.models.networks:GPT", "a GPT-2 style decoder: two blocks, width 64"
    ),
}

BASELINES = {
    "standard": Definition(
        "jaxbench.learners.standard:baseline_for", "jb.standard() on an idea's model"
    )
}


def resolve(kind: str, name: str, entries: Mapping[str, Definition]) -> Any:
    """Import the entry called `name`."""
    if name not in entries:
        raise unknown(kind, name, entries)
    module, attribute = entries[name].target.split(":")
    return getattr(importlib.import_module(module), attribute)

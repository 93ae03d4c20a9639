"""What the audit's rules share."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxbench.judge.evidence import Evidence


class Fault(NamedTuple):
    """What a rule found. The rule's name becomes the finding's code."""

    arm: str | None
    message: str
    blocks: bool = False


class Unchecked(NamedTuple):
    """What a rule lacked."""

    reason: str


Results: TypeAlias = Iterator[Fault | Unchecked]
Rule: TypeAlias = Callable[[Evidence], Results]


def exceeds_noise(gains: Sequence[float], errors: float) -> bool:
    """Whether the mean of `gains` is above `errors` standard errors. One figure is taken as is."""
    noise = np.std(gains, ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
    return bool(np.mean(gains) > errors * noise)

"""Whether a run that ended badly was failed by the machine or by its method."""

import re
from pathlib import Path

from jaxbench.importers import printed
from jaxbench.scripts.execute import LOG, ProcessEnd
from jaxbench.scripts.hopeless import DIVERGED, STALLED

_OF_THE_MACHINE = re.compile(
    r"out of memory|OutOfMemory|MemoryError|RESOURCE_EXHAUSTED|Cannot allocate memory|bad_alloc|"
    r"No space left|Disk quota|Input/output error|Stale file handle|Too many open files|"
    r"CUDA[ _]error(?!: device-side)|CUBLAS_STATUS|CUDNN_STATUS|NCCL ?error|Bus error|"
    r"Connection (reset|refused)|Address already in use",
    re.IGNORECASE,
)
_DIVERGENCE = re.compile(
    r"\b(nans?|inf|infinite|infinity)\b|diverg|(not|non)[ -]?finite|FloatingPointError|Overflow",
    re.IGNORECASE,
)


def is_mishap(outcome: ProcessEnd, folder: Path) -> bool:
    """Whether the machine failed the run, so that another try may well succeed."""
    if outcome.ending in ("0", "timeout", "interrupted", DIVERGED, STALLED):
        return outcome.ending == "interrupted"
    return any(map(_OF_THE_MACHINE.search, printed.last_lines(folder / LOG, 15)))


def is_divergence(outcome: ProcessEnd, folder: Path) -> bool:
    """Whether the script gave up with an error, or was ended, because its training had diverged."""
    if outcome.ending in ("0", "timeout", DIVERGED, STALLED) or is_mishap(outcome, folder):
        return outcome.ending == DIVERGED
    return any(map(_DIVERGENCE.search, printed.last_lines(folder / LOG, 1)))

"""Does this training idea really beat a well-tuned baseline?

This file lists the whole public interface. Each name is imported on first use, so that the
statistics and the command line start without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxbench.version import __version__

if TYPE_CHECKING:
    from jaxbench import stats
    from jaxbench.audits import audit
    from jaxbench.comparisons import compare
    from jaxbench.errors import InputError
    from jaxbench.evidence import Check
    from jaxbench.experiment import Arm, Experiment
    from jaxbench.learner import Batch, Learner, Problem
    from jaxbench.models.base import Weights
    from jaxbench.models.networks import model
    from jaxbench.optim import Step, from_optax
    from jaxbench.races import race
    from jaxbench.report.report import Report, load
    from jaxbench.runs import run
    from jaxbench.space import log
    from jaxbench.sweeps import Sweep, sweep
    from jaxbench.tracks.data import Splits
    from jaxbench.tracks.track import Track

__all__ = [
    "Arm", "Batch", "Check", "Experiment", "InputError", "Learner", "Problem", "Report", "Splits",
    "Step", "Sweep", "Track", "Weights", "__version__", "audit", "compare", "from_optax", "load",
    "log", "model", "race", "run", "stats", "sweep",
]  # fmt: skip

_MODULES = {
    "audits": ["audit"],
    "comparisons": ["compare"],
    "errors": ["InputError"],
    "evidence": ["Check"],
    "experiment": ["Arm", "Experiment"],
    "learner": ["Batch", "Learner", "Problem"],
    "models.base": ["Weights"],
    "models.networks": ["model"],
    "optim": ["Step", "from_optax"],
    "races": ["race"],
    "report.report": ["Report", "load"],
    "runs": ["run"],
    "space": ["log"],
    "sweeps": ["Sweep", "sweep"],
    "tracks.data": ["Splits"],
    "tracks.track": ["Track"],
}

if not TYPE_CHECKING:  # Type checkers would otherwise accept any attribute.

    def __getattr__(name: str) -> Any:
        if name == "stats":
            return importlib.import_module("jaxbench.stats")
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"jaxbench.{module}"), name)
        raise AttributeError(f"module 'jaxbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

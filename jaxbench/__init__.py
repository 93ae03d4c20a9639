"""Does this training idea really beat a well-tuned baseline?

This file lists the whole public interface. Each name is imported on first use, so that the
statistics and the command line start without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxbench.spec.version import __version__

if TYPE_CHECKING:
    from jaxbench import stats, testing
    from jaxbench.api.ablate import ablate
    from jaxbench.api.audit import audit
    from jaxbench.api.compare import compare
    from jaxbench.api.plan import plan
    from jaxbench.api.race import race
    from jaxbench.api.rerun import Rerun, rerun
    from jaxbench.api.run import run
    from jaxbench.api.suite import suite
    from jaxbench.api.sweep import sweep
    from jaxbench.campaign.campaign import Campaign
    from jaxbench.campaign.status import Attempt
    from jaxbench.experiment.planning import Plan
    from jaxbench.exports.export import Export
    from jaxbench.learners.learner import Batch, Learner, Problem
    from jaxbench.learners.muon import muon
    from jaxbench.learners.optim import Step, from_optax
    from jaxbench.learners.standard import standard
    from jaxbench.loading import load
    from jaxbench.models.base import Weights
    from jaxbench.models.networks import model
    from jaxbench.progress.status import Status, status
    from jaxbench.progress.watching import FinishedRun
    from jaxbench.report.report import Report
    from jaxbench.report.sweep import Sweep
    from jaxbench.scripts.objective import Objective
    from jaxbench.scripts.script import Local, Script
    from jaxbench.spec.errors import InputError
    from jaxbench.spec.experiment import Arm, Check, Experiment
    from jaxbench.spec.space import linear, log
    from jaxbench.tracks.source import Splits
    from jaxbench.tracks.track import Track

__all__ = [
    "Arm", "Attempt", "Batch", "Campaign", "Check", "Experiment", "Export", "FinishedRun",
    "InputError", "Learner", "Local", "Objective", "Plan", "Problem", "Report", "Rerun", "Script",
    "Splits", "Status", "Step", "Sweep", "Track", "Weights", "__version__", "ablate", "audit",
    "compare", "from_optax", "linear", "load", "log", "model", "muon", "plan", "race", "rerun",
    "run", "standard", "stats", "status", "suite", "sweep", "testing",
]  # fmt: skip

_MODULES = {
    "api.ablate": ["ablate"],
    "api.audit": ["audit"],
    "api.plan": ["plan"],
    "experiment.planning": ["Plan"],
    "api.rerun": ["Rerun", "rerun"],
    "progress.status": ["Status", "status"],
    "progress.watching": ["FinishedRun"],
    "exports.export": ["Export"],
    "campaign.campaign": ["Campaign"],
    "campaign.status": ["Attempt"],
    "api.compare": ["compare"],
    "scripts.objective": ["Objective"],
    "scripts.script": ["Local", "Script"],
    "spec.errors": ["InputError"],
    "spec.experiment": ["Arm", "Check", "Experiment"],
    "learners.learner": ["Batch", "Learner", "Problem"],
    "models.base": ["Weights"],
    "models.networks": ["model"],
    "learners.optim": ["Step", "from_optax"],
    "learners.muon": ["muon"],
    "learners.standard": ["standard"],
    "api.race": ["race"],
    "report.report": ["Report"],
    "report.sweep": ["Sweep"],
    "loading": ["load"],
    "api.run": ["run"],
    "spec.space": ["linear", "log"],
    "api.suite": ["suite"],
    "api.sweep": ["sweep"],
    "tracks.source": ["Splits"],
    "tracks.track": ["Track"],
}

if not TYPE_CHECKING:  # Type checkers would otherwise accept any attribute.

    def __getattr__(name: str) -> Any:
        if name in ("stats", "testing"):
            return importlib.import_module(f"jaxbench.{name}")
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"jaxbench.{module}"), name)
        raise AttributeError(f"module 'jaxbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

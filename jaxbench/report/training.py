"""The parts of a document that describe real training: what `run` and `race` share."""

import importlib.metadata
from typing import Any

import jax
import numpy as np

from jaxbench.protocol.locate import TUNING_SEEDS
from jaxbench.protocol.study import ArmResult, Study
from jaxbench.report import records
from jaxbench.spec.errors import listing

_PROBE_POINTS = 60
_PROBE_VALUES = 16


def _probe(values: np.ndarray, steps: int) -> dict[str, Any]:
    """A probe small enough to store: quartiles over seeds by step, or each seed's final value."""
    values = values.real.astype(np.float64).reshape(len(values), *values.shape[1:] or (1,))
    if not values.size:
        return {"per_seed": []}
    with np.errstate(invalid="ignore"):
        if values.shape[1] != steps:
            flat = values.reshape(len(values), -1)
            small = flat.shape[1] <= _PROBE_VALUES
            return {"per_seed": flat if small else flat.mean(axis=1, keepdims=True)}
        bins = np.array_split(np.arange(steps), min(steps, _PROBE_POINTS))
        binned = np.array([values[:, rows].reshape(len(values), -1).mean(axis=1) for rows in bins])
    finite = binned[:, np.isfinite(binned).all(axis=0)]
    if not finite.size:
        return {"per_seed": []}
    low, median, high = np.quantile(finite, [0.25, 0.5, 0.75], axis=1)
    return {"steps": [rows[-1] + 1 for rows in bins], "low": low, "median": median, "high": high}


def arm(result: ArmResult, study: Study) -> dict[str, Any]:
    """An arm's record, with the details of its chosen runs."""
    return records.arm(result.evidence) | {
        "model": result.model,
        "retuned": result.retuned,
        "per_seed_cfg": result.configs,
        "per_seed_validation": result.validation,
        "curves": result.curves,
        "probes": {name: _probe(v, study.curve_steps[-1]) for name, v in result.probes.items()},
        "run_ids": result.run_ids,
    }


def setup(study: Study, seconds: float) -> dict[str, Any]:
    """What was trained, how, and on what."""
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax")}
    return {
        "track": study.track.name,
        "model": study.arms[0].model,
        "metric": study.track.metric_name,
        "n_seeds": study.settings.seeds,
        "seed": study.settings.seed,
        "protocol": study.settings.protocol,
        "tuned_on": "validation",
        "tuning_seeds": TUNING_SEEDS,
        "epochs": study.track.epochs,
        "batch_size": study.batch_size,
        "curve_steps": study.curve_steps,
        "notes": study.track.notes,
        "runtime_sec": seconds,
        "resumed_runs": study.resumed,
        "environment": records.environment()
        | libraries
        | {
            "device": jax.local_devices()[0].device_kind,
            "devices": jax.device_count(),
            "processes": jax.process_count(),
        },
    }


def limitations(study: Study) -> list[str]:
    """What the verdict does not cover, given what was really run."""
    models = listing(dict.fromkeys(result.model for result in study.arms))
    lines = [
        f"Only {study.track.name} with {models} was tested, for {study.curve_steps[-1]} steps at "
        f"batch size {study.batch_size}. Other data, models or lengths may change the ranking."
    ]
    if study.settings.protocol == "fixed":
        lines.append(
            "Each arm trained only its located configuration, so tuning luck is not covered: the "
            "test compares two configurations, not two methods."
        )
    else:
        for result in study.arms:
            name, held = result.evidence.name, listing(result.not_retuned)
            if result.retuned and held:
                lines.append(
                    f"For {name}, each seed re-tuned {listing(result.retuned)}, while {held} "
                    "stayed as located; tuning luck there is not covered."
                )
            elif held:
                lines.append(
                    f"{name} has no jb.log axis, so {held} stayed as located and its tuning luck "
                    "is not covered."
                )
    lines.append("The p-values do not allow for other ideas or settings tried before this one.")
    return lines

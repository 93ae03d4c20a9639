"""Experiments in which the user looks again, or the machine fails. Needs no JAX."""

import dataclasses
import functools
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import jaxbench as jb
from jaxbench.experiment.growth import grow
from jaxbench.judge.looks import until_decided
from jaxbench.judge.study import Study
from jaxbench.report import report
from jaxbench.runners.table import ScoreTable, TableArm
from jaxbench.scripts import scoring
from jaxbench.scripts.execute import LOG, ProcessEnd
from jaxbench.spec.runner import RunnerOptions
from jaxbench.tuning.settings import Settings

DECIDED = ("helps", "harms")
_LOSS = scoring.Scoring("val_loss", "val_loss", False, False, None, {}, 1)


def _noise(rng: np.random.Generator, name: str) -> TableArm:
    scores = rng.normal(1, 0.1, 256)
    return TableArm(lambda _, rows: (scores[rows], scores[rows]), name=name)


def four_looks(number: int) -> dict[str, float]:
    """Whether any of four looks at a placebo in one folder gives a verdict."""
    rng = np.random.default_rng([number, 3])
    experiment = jb.Experiment(ScoreTable(256), _noise(rng, "old"), _noise(rng, "new"))
    without_pages = mock.patch.object(report, "issue", functools.partial(report.issue, pages=False))
    with tempfile.TemporaryDirectory() as folder, without_pages:
        reports = (jb.run(experiment, seeds=seeds, out=folder) for seeds in (8, 16, 32, 64))
        return {"any": any(one.to_dict()["practical_verdict"] in DECIDED for one in reports)}


def _log(rng: np.random.Generator, level: float, epochs: int, digits: int, patience: int) -> str:
    """A falling curve with noise, which stops early if it has not improved for `patience`."""
    losses = level * (1 + rng.normal(0, 0.03)) * (1 + 2 / np.arange(1, epochs + 1) ** 1.5)
    losses *= rng.normal(1, 0.01, epochs)
    lines = []
    for epoch, loss in enumerate(losses):
        lines.append(f"epoch {epoch + 1} val_loss: {loss:.{digits}f}\n")
        if epoch - np.argmin(losses[: epoch + 1]) >= patience:
            break
    return "".join(lines)


def _judged(logs: list[list[tuple[str, str]]], seeds: int) -> Study:
    """Two arms' logs and endings, read and judged as a script's are."""
    arms = {name: _noise(np.random.default_rng(k), name) for k, name in enumerate(("old", "new"))}
    study = until_decided(grow(ScoreTable(256).runner(RunnerOptions()), arms, Settings(seeds)))
    trained = []
    with tempfile.TemporaryDirectory() as folder:
        for arm, runs in zip(study.arms, logs, strict=True):
            results = []
            for text, ending in runs:
                Path(folder, LOG).write_text(text)
                outcome = ProcessEnd(ending, 1.0, "", {}, None)
                results.append(scoring.read(outcome, Path(folder), _LOSS, ()))
            chosen = scoring.as_runs(results, _LOSS, None)
            trained.append(arm._replace(confirmed=arm.confirmed._replace(chosen=chosen)))
    return dataclasses.replace(study, arms=trained)


def failing_tenth(seeds: int, number: int) -> dict[str, float]:
    """Whether a placebo gets a verdict if a tenth of one arm's runs crash, or are cut short."""
    rng = np.random.default_rng([number, 4])
    logs = [[(_log(rng, 1.0, 20, 4, 99), "0") for _ in range(seeds)] for _ in range(2)]
    is_hit = rng.random(seeds) < 0.1
    mishaps = {
        "out of memory": ("CUDA out of memory\n", "1"),
        "cut short": (_log(rng, 1.0, 2, 4, 99), "0"),
    }
    results: dict[str, float] = {}
    for name, mishap in mishaps.items():
        hit = [mishap if flag else run for run, flag in zip(logs[0], is_hit, strict=True)]
        results[name] = _judged([hit, logs[1]], seeds).decisions[0].practical in DECIDED
    return results


def honest(number: int) -> dict[str, float]:
    """Whether a sound experiment is withheld. Some stop early, or print few digits."""
    rng = np.random.default_rng([number, 5])
    gain = rng.choice([0, 0.03, 0.1, -0.1])
    seeds = int(rng.choice([8, 16]))
    shape = rng.choice([5, 20, 60]), rng.choice([2, 4, 6]), rng.choice([3, 10, 99])
    logs = [[(_log(rng, level, *shape), "0") for _ in range(seeds)] for level in (1, 1 - gain)]
    return {"withheld": _judged(logs, seeds).decisions[0].blocked}

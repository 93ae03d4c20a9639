"""What a run will cost, from a short one."""

import contextlib
import dataclasses
import time

import psutil

from jaxbench.engine import costs, plan
from jaxbench.engine.part import nbytes
from jaxbench.engine.trainer import Trainer
from jaxbench.spec.experiment import Arm
from jaxbench.spec.runner import Estimate, RunnerOptions
from jaxbench.spec.runs import Configs, Jobs
from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import Config

_SHORT_FLOPS = 2e10
_MOST_RUNS = 40
_FILE_BYTES = 400


def of(trainer: Trainer, arm: Arm, config: Config, options: RunnerOptions) -> Estimate:
    """Train twice, so that compiling can be told from training. A long run is cut short."""
    traced = trainer.tracer(arm, config)
    backend = trainer.backend
    run = traced.written
    budget = traced.feed.budget
    share = min(1, _SHORT_FLOPS / max(1, traced.step_flops * budget.steps))
    steps = max(2, round(share * trainer.budget.steps))
    track = trainer.track if share == 1 else dataclasses.replace(trainer.track, steps=steps)
    quiet = RunnerOptions(
        options.root, precision=options.precision, points=None if share == 1 else 1
    )
    width = plan.calls_for(_MOST_RUNS, run, budget, backend)[1].width
    count = min(_MOST_RUNS, width if backend.wide else backend.workers * min(2, width))
    jobs = Jobs.grid(arm, Configs.of([config]), Seeds.of(options.root, range(count)))
    with contextlib.closing(Trainer(track, quiet, None, trainer.data)) as short:
        times = []
        for _ in range(2):
            started = time.perf_counter()
            (runs,) = short.train("planning", [jobs])
            times.append(time.perf_counter() - started)
    longer = trainer.budget.steps / short.budget.steps
    scoring = costs.flops(run.validate.jaxpr)
    testing = costs.flops(run.test.jaxpr)

    def flops(steps: float, marks: int) -> float:
        return 1 + steps * traced.step_flops + marks * scoring + testing

    shortened = flops(budget.steps / longer, len(short.budget.marks))
    slower = flops(budget.steps, len(budget.marks)) / shortened
    in_flight = backend.workers * min(width, _MOST_RUNS) * run.held_bytes
    memory = in_flight + backend.workers * run.working_bytes * (width if backend.wide else 1)
    memory += psutil.Process().memory_info().rss if backend.platform == "cpu" else run.pool_bytes
    recorded = longer * nbytes(dict(runs.probes)) / count + 8 * len(budget.marks) + _FILE_BYTES
    frozen = nbytes(dict(traced.feed.frozen.arrays)) if traced.feed.frozen else 0
    weights = nbytes(run.finish.result[0])
    return Estimate(
        max(0, times[0] - times[1]), slower * times[1] / count, memory, recorded, weights, frozen
    )

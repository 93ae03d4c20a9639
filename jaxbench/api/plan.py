"""`jb.plan`: what an experiment will cost, before it starts."""

from collections.abc import Callable, Sequence

from jaxbench.api.ablate import ablate
from jaxbench.api.benchmark import benchmark
from jaxbench.api.race import race
from jaxbench.api.run import run
from jaxbench.api.suite import suite
from jaxbench.experiment import pipeline
from jaxbench.experiment.entry_points import described
from jaxbench.experiment.planning import Plan
from jaxbench.report.report import Report


def plan(experiment: object, *arguments: object, **options: object) -> Plan:
    """Count the runs, and estimate their time, memory and disk from a short run of each arm.

    For scripts it starts nothing. It writes nothing in `out`.

    Args:
        experiment: That of `jb.run` or `jb.suite`; the arms of `jb.race` or `jb.benchmark`; or the
            arm to ablate.
        *arguments: Those that follow it there.
        **options: Likewise. With `tracks`, `widths` or `epochs`, an experiment is a suite. With
            `size` or `tracks`, arms are a benchmark.

    >>> sgd, adam = jb.Arm(optax.sgd), jb.Arm(optax.adam)
    >>> jb.plan(jb.Experiment("tabular", sgd, adam, epochs=2), seeds=16, standard=False).runs
    (108, 224)
    """
    function: Callable[..., Report] = run
    if isinstance(experiment, Sequence):
        function = benchmark if options.keys() & {"size", "tracks"} else race
    elif hasattr(experiment, "retune"):
        function = ablate
    elif arguments or options.keys() & {"tracks", "widths", "epochs"}:
        function = suite
    return pipeline.plan(described(function, experiment, *arguments, **options))

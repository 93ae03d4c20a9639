"""`jb.plan`: what an experiment will cost, before it starts."""

from collections.abc import Callable, Sequence
from typing import Any

from jaxbench.api.ablate import ablate
from jaxbench.api.race import race
from jaxbench.api.run import run
from jaxbench.api.suite import suite
from jaxbench.experiment import planning
from jaxbench.experiment.planning import Plan


def plan(experiment: Any, *arguments: Any, **options: Any) -> Plan:
    """Count the runs, and estimate their time, memory and disk from a short run of each arm.

    For scripts it starts nothing. It writes nothing in `out`.

    Args:
        experiment: That of `jb.run` or `jb.suite`; the arms of `jb.race`; or the arm to ablate.
        *arguments: Those that follow it there.
        **options: Likewise. With `tracks`, `widths` or `epochs`, an experiment is a suite.

    >>> sgd, adam = jb.Arm(optax.sgd), jb.Arm(optax.adam)
    >>> jb.plan(jb.Experiment("tabular", sgd, adam, epochs=2), seeds=16, standard=False).runs
    (206, 238)
    """
    function: Callable[..., object] = run
    if isinstance(experiment, Sequence):
        function = race
    elif hasattr(experiment, "retune"):
        function = ablate
    elif arguments or options.keys() & {"tracks", "widths", "epochs"}:
        function = suite
    token = planning.only_planning.set(True)
    try:
        function(
            experiment, *arguments, **options | {"out": None, "on_run": None, "tensorboard": None}
        )
    except planning.Ready as ready:
        return ready.plan
    finally:
        planning.only_planning.reset(token)
    raise AssertionError("An entry point trained without fitting its runs first.")

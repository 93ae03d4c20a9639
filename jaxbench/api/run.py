"""`jb.run`: from an experiment to a report."""

from typing import Any, Literal

from jaxbench.experiment.description import ArmsOnTask, Description
from jaxbench.experiment.designs import Pair
from jaxbench.experiment.entry_points import entry_point
from jaxbench.experiment.options import Options
from jaxbench.runners.tasks import as_task
from jaxbench.spec.experiment import Experiment, named_arms


@entry_point
def run(
    experiment: Experiment,
    *,
    seeds: int | Literal["auto"] = 8,
    standard: bool = True,
    **options: Any,
) -> Description:
    """Tune both arms alike, train them on paired seeds, test, audit and report.

    Args:
        experiment: What to compare.
        seeds: The number of pairs, or "auto" to add them until the verdict is decided. Raising
            a number keeps the earlier pairs, and in the same `out` is held to a stricter level.
        standard: Whether an optimizer that beats another baseline also meets `jb.standard()`.
        **options: The shared ones.

    >>> report = jb.run(jb.Experiment("tabular", jb.Arm(optax.sgd), jb.Arm(optax.adam)))
    >>> report
    <Report: Helps: adam beats sgd, with ...% lower MSE (p = ...).>
    """
    arms = named_arms(experiment)
    task = as_task(
        experiment.track, experiment.baseline, experiment.model, experiment.epochs, experiment.steps
    )
    return Description(
        function="run",
        cells=[ArmsOnTask(task, arms)],
        design=Pair(experiment, standard),
        options=Options.of(seeds=seeds, **options),
        subject="experiment",
        shown={"standard": None if standard else False},
        math_check=experiment.math_check,
    )

"""`jaxbench script`: a verdict on commands."""

import contextlib
import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, NamedTuple

from typer import Argument, Context, Option
from typer.core import TyperCommand

import jaxbench as jb
from jaxbench.cli import options as o
from jaxbench.cli import output
from jaxbench.experiment.invocation import Command
from jaxbench.spec.errors import InputError, unknown
from jaxbench.storage import scratch

_SUBMITITS_OWN = (
    "name",
    "timeout_min",
    "mem_gb",
    "nodes",
    "cpus_per_task",
    "gpus_per_node",
    "tasks_per_node",
    "stderr_to_stdout",
)

Timeout = Annotated[float | None, Option(metavar="SECONDS", help="Then a run has failed.")]
Sources = Annotated[
    list[str] | None, Option(metavar="PATH", help="What each run copies. Repeatable.")
]
ReadOnly = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="Large data that the runs never write to. Repeatable."),
]


class WithPairs(TyperCommand):
    """Typer has no way to declare a repeatable flag that takes several values."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for option in self.params:
            option.nargs = {"replace": 2, "replace_in": 3}.get(option.name or "", option.nargs)


class ObjectiveFlags(NamedTuple):
    """Which printed numbers count, named as in `jb.Objective`."""

    metric: Annotated[
        str | None, Option(metavar="NAME", help="The score that the verdict is about.")
    ] = None
    select: Annotated[str | None, Option(metavar="NAME", help="The score that tuning goes by.")] = (
        None
    )
    higher_is_better: o.Direction = None
    ideal: Annotated[float | None, Option(metavar="SCORE", help="The best possible one.")] = None
    pattern: Annotated[
        list[str] | None, Option(metavar="NAME=REGEX", help="Its group is that score. Repeatable.")
    ] = None
    last: Annotated[int, Option(metavar="N", help="Average each score's last N values.")] = 1
    select_higher_is_better: Annotated[
        bool | None,
        Option(
            "--select-higher-is-better/--select-lower-is-better", help="If its name does not say."
        ),
    ] = None
    take: Annotated[
        str | None, Option(metavar="last|best", help="Which of each run's checkpoints counts.")
    ] = None

    def objective(self) -> "jb.Objective":
        """These flags as an objective."""
        if self.metric is None:
            raise InputError("Name the score that the script prints, such as --metric val_loss.")
        given = self._asdict()
        return jb.Objective(
            patterns=o.assignments("--pattern", "NAME=REGEX", given.pop("pattern")), **given
        )


class ArmFlags(NamedTuple):
    """How the commands become arms, named as in `jb.Script`."""

    name: Annotated[list[str] | None, Option(help="One for each command, in order.")] = None
    tune: Annotated[
        list[str] | None,
        Option(
            metavar="KNOB=VALUES",
            help="a..b (log), a..b:min=x:max=y, linear:a..b, or a,b,c. Repeatable.",
        ),
    ] = None
    replace: Annotated[
        list[str] | None,
        Option(
            metavar="OLD NEW",
            parser=lambda pair: pair,
            help="Edit each run's own copy. Repeatable.",
        ),
    ] = None
    unseeded: Annotated[bool, Option("--unseeded", help="The script draws its own seed.")] = False
    replace_in: Annotated[
        list[str] | None,
        Option(
            metavar="ARM OLD NEW",
            parser=lambda words: words,
            help="Like --replace, for the arm of this name or number. Repeatable.",
        ),
    ] = None

    def edits_of_each(self, names: Sequence[str | None]) -> list[dict[str, str]]:
        """The replacements of each arm."""
        edits = [{pair[0]: pair[1] for pair in self.replace or ()} for _ in names]
        places = {str(k + 1): k for k in range(len(names))}
        places |= {name: k for k, name in enumerate(names) if name}
        for words in self.replace_in or ():
            if words[0] not in places:
                raise unknown("arm for --replace-in:", words[0], places)
            edits[places[words[0]]][words[1]] = words[2]
        return edits

    def scripts(self, commands: list[str]) -> "list[jb.Script]":
        """A knob belongs to the commands that name it, and to all if a replacement does."""
        names: Sequence[str | None] = self.name or [None] * len(commands)
        if len(names) != len(commands):
            raise InputError(
                f"There are {len(commands)} commands. Give as many of --name, or none."
            )
        space = {
            k: _axis(k, text)
            for k, text in o.assignments("--tune", "KNOB=VALUES", self.tune).items()
        }
        arms = []
        for command, name, edits in zip(commands, names, self.edits_of_each(names), strict=True):
            texts = " ".join([command, *edits.values()])
            arm_space = {knob: axis for knob, axis in space.items() if f"{{{knob}}}" in texts}
            arms.append(
                jb.Script(
                    command,
                    arm_space,
                    name=name,
                    replace=edits,
                    unseeded=self.unseeded,
                )
            )
        for knob in space.keys() - {knob for arm in arms for knob in arm.space or ()}:
            raise InputError(f"No command has {{{knob}}}. Write it where the value belongs.")
        return arms


class Workers(NamedTuple):
    """Where the runs go, and what they only read there."""

    workers: Annotated[int | None, Option(metavar="N", help="Runs at once on this machine.")] = None
    gpus: Annotated[
        str | None, Option(metavar="0,1|0+1,2+3", help="One entry for each worker.")
    ] = None
    dask: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")] = None
    slurm: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A setting of each SLURM job. Repeatable."),
    ] = None
    read_only: ReadOnly = None

    def changed(self, change: Callable[[str], str]) -> "Workers":
        """These flags with `change` applied to each text that could hold a secret."""
        slurm = self.slurm and list(map(change, self.slurm))
        return self._replace(dask=self.dask and change(self.dask), slurm=slurm)

    @contextlib.contextmanager
    def executor(self, out: Path | None) -> Iterator[object]:
        """The executor that these flags ask for."""
        if sum(map(bool, (self.workers is not None or self.gpus, self.dask, self.slurm))) > 1:
            raise InputError("Give only one of --workers and --gpus, --dask, or --slurm.")
        if self.dask:
            distributed = _extra("distributed", "dask")
            try:
                client = distributed.Client(self.dask, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot reach Dask at {self.dask}: {error}") from None
            with client:
                yield client
        elif self.slurm:
            with contextlib.nullcontext(out) if out else scratch.folder() as folder:
                yield _slurm(Path(folder, "scripts", "slurm"), self.slurm)
        else:
            yield jb.Local(self.workers, self.gpus or ())


def _extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"--{extra} needs {module}. Install it with: pip install {module}"
        ) from None


def _slurm(folder: Path, clauses: list[str]) -> object:
    """Unless asked, a job sets no time limit, as submitit's five minutes would end most runs."""
    from jaxbench.scripts.submitit_pool import ONE_TASK

    given = {
        k.replace("-", "_"): _value(v)
        for k, v in o.assignments("--slurm", "KEY=VALUE", clauses).items()
    }
    named = {
        k if k in _SUBMITITS_OWN or k.startswith("slurm_") else f"slurm_{k}": v
        for k, v in given.items()
    }
    if any(value != 1 for key, value in named.items() if key.endswith(("tasks_per_node", "nodes"))):
        raise InputError(ONE_TASK)
    for key in named.keys() & {"slurm_setup", "slurm_teardown", "slurm_srun_args"}:
        named[key] = [str(named[key])]
    defaults = {"slurm_use_srun": False} | ({} if "timeout_min" in named else {"slurm_time": None})
    try:
        executor = _extra("submitit", "slurm").AutoExecutor(folder, cluster="slurm")
        executor.update_parameters(**defaults | named)
    except (
        RuntimeError,
        NameError,
        ValueError,
        TypeError,
        AttributeError,
        AssertionError,
    ) as error:
        raise InputError(f"Cannot use SLURM: {error}") from None
    return executor


def _value(text: str) -> object:
    """A number or a flag if the text is one, and else the text."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return {"True": True, "False": False}.get(text.capitalize(), text)


def _listed(text: str) -> list[object]:
    values = [(word.strip(), _value(word)) for word in text.split(",")]
    exact = all(type(value) is float or str(value) == word for word, value in values)
    return [value if exact else word for word, value in values]  # "007" and "true" stay as typed.


def _axis(name: str, text: str) -> object:
    span, *clauses = re.split(r":(?=m(?:in|ax)=)", text.removeprefix("log:"))
    low, dots, high = span.removeprefix("linear:").partition("..")
    try:
        ends = float(low), float(high)
        bounds = {clause[:3]: float(clause[4:]) for clause in clauses}
    except ValueError:
        if text.startswith(("linear:", "log:")) or (dots and not isinstance(_value(low), str)):
            raise InputError(
                f"--tune {name}={text} is not a range. Write one such as 1e-4..1e-2, or with a "
                "bound 1e-4..1e-2:max=1."
            ) from None
        return _listed(text)
    if not text.startswith("linear:"):
        return jb.log(*ends, bounds=(bounds.get("min"), bounds.get("max")))
    if bounds:
        raise InputError(f"The ends of --tune {name}={span} are its bounds. Leave out min and max.")
    return jb.linear(*ends)


def off_values(clauses: list[str] | None) -> dict[str, object]:
    """The values of --off for a script, which gets each as it was typed."""
    parts = o.assignments("--off", "KNOB=VALUE", clauses)
    return {name: _listed(text)[0] for name, text in parts.items()}


@o.grouped
def script(
    context: Context,
    commands: Annotated[
        list[str],
        Argument(
            metavar="COMMAND...",
            help="Each in quotes, with {seed} and each {knob}. The first is the baseline.",
        ),
    ],
    *,
    scores: ObjectiveFlags,
    arms: ArmFlags,
    where: Workers,
    baseline: Annotated[
        Path | None,
        Option(metavar="DIR", help="Take this experiment's baseline, with its sources and runs."),
    ] = None,
    timeout: Timeout = None,
    sources: Sources = None,
    from_snapshot: Annotated[
        bool, Option("--from-snapshot", help="Carry on with the sources as they were.")
    ] = False,
    if_changed: Annotated[
        str, Option(metavar="stop|restart|keep", help="If the saved runs' inputs have changed.")
    ] = "stop",
    width: Annotated[
        list[int] | None, Option(metavar="N", help="Fills {width}. Repeatable, for a suite.")
    ] = None,
    epochs: Annotated[
        list[int] | None, Option(metavar="N", help="Fills {epochs}. Repeatable, for a suite.")
    ] = None,
    seeds: Annotated[
        str | None, Option(metavar="N|auto", help="By default 8, and more for a race.")
    ] = None,
    off: o.Off = None,
    factorial: o.Factorial = False,
    to: o.Output,
    how: o.TrainingFlags,
    dry_run: o.DryRun = False,
) -> None:
    """Judge training scripts, each as a command line. Three or more make a race."""
    is_suite = bool(width or (epochs and epochs[1:]))
    parts = off_values(off)
    arm_count = len(commands) + bool(baseline)
    if (arm_count > 1) == bool(parts) or (is_suite and arm_count != 2):
        raise InputError(
            "Give two commands, each in quotes; more for a race; or one with --off for an "
            "ablation. --baseline counts as one. Only two take --width, or several of --epochs."
        )
    objective = scores.objective()
    scripts = arms.scripts(commands)
    if baseline:
        from jaxbench.scripts.stored import baseline_in

        scripts.insert(0, baseline_in(baseline))
    count = o.seed_count(seeds)
    given: dict[str, Any] = {
        "timeout": timeout,
        "sources": sources,
        "from_snapshot": from_snapshot,
        "if_changed": if_changed,
        "read_only": where.read_only,
        "out": to.out,
        "command": Command(context.obj),
    }
    given |= how._asdict()
    if count is not None:
        given["seeds"] = count
    length = epochs[0] if epochs else None
    subject = list[Any]()
    judge: Callable[..., jb.Report]
    if parts:
        judge = jb.ablate
        subject = [scripts[0], parts, objective]
        given |= {"factorial": factorial, "epochs": length}
    elif arm_count > 2:
        judge = jb.race
        subject = [scripts, objective]
        given = given | {"epochs": length}
    elif is_suite:
        judge = jb.suite
        subject = [jb.Experiment(objective, *scripts), None, width or None, epochs or None]
    else:
        judge = jb.run
        subject = [jb.Experiment(objective, *scripts, epochs=length)]
    with output.delivering(to) as deliver:
        if dry_run:
            deliver(jb.plan(*subject, **given))
        else:
            with where.executor(to.out) as executor:
                deliver(judge(*subject, **given, executor=executor))

"""The flags that several commands share."""

import ast
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from jaxbench.spec.errors import InputError

Out = Annotated[Path | None, Option(metavar="DIR", help="Write the report here; resume from here.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Check = Annotated[bool, Option("--check", help="Exit with status 1 unless the idea won.")]
Alpha = Annotated[float, Option(help="The level of the test.")]
Epochs = Annotated[int | None, Option(help="The length of training.")]
Steps = Annotated[int | None, Option(help="The same, in place of --epochs.")]
Distributed = Annotated[bool, Option("--distributed", help="Join a job of several processes.")]
Model = Annotated[
    str | None, Option(metavar="NAME", help="A built-in model, in place of the track's.")
]
TrackName = Annotated[str | None, Option(metavar="NAME", help="A built-in track.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="'.' or ',', if that is ambiguous.")]
Separator = Annotated[
    str | None, Option(metavar="NAME", help="Likewise: ',', ';', '|', tab, spaces, space or none.")
]
Budget = Annotated[str, Option(help="steps, or compute to give each arm the baseline's FLOPs.")]
Seeds = Annotated[str, Option(metavar="N|auto", help="Pairs, or add them until decided.")]
Tensorboard = Annotated[
    Path | None, Option(metavar="DIR", help="Write every validation curve here, as event files.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what it would cost.")]
Off = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="What switches a part off. Repeatable.")
]
Factorial = Annotated[bool, Option("--factorial", help="Train every combination of the parts.")]
Accept = Annotated[
    list[str] | None, Option(metavar="CODE", help="A finding that is not to block. Repeatable.")
]
Direction = Annotated[
    bool | None,
    Option("--higher-is-better/--lower-is-better", help="If the metric's name does not say."),
]
Margin = Annotated[
    float | None,
    Option(help="The negligible share of what is left to gain. By default 0.01 if that is known."),
]
Standard = Annotated[
    bool, Option("--standard/--no-standard", help="Set a winner against the standard baseline too.")
]


class Output(NamedTuple):
    """Where a report goes."""

    out: Out = None
    as_json: Json = False
    check: Check = False


class TrainingFlags(NamedTuple):
    """The flags of every command that tunes and trains, named as in `jb.run`."""

    seed: Annotated[int, Option(help="The root of every random stream.")] = 0
    protocol: Annotated[str, Option(help="retune, or fixed to tune only once.")] = "retune"
    alpha: Alpha = 0.05
    margin: Margin = None
    precision: Annotated[str | None, Option(help="float32, tensorfloat32 or bfloat16.")] = None
    max_seeds: Annotated[
        int | None, Option(help="Where --seeds auto gives up.  [default: 128]")
    ] = None
    trials: Annotated[int | None, Option(help="A cap on each arm's runs on one seed.")] = None
    budget: Budget = "steps"
    start_from: Annotated[
        Path | None, Option(metavar="DIR", help="Reuse its runs, or begin where its tuning ended.")
    ] = None
    max_runs: Annotated[int | None, Option(help="Give up seeds to stay under this many runs.")] = (
        None
    )
    tensorboard: Tensorboard = None
    accept: Accept = None


class DataFlags(NamedTuple):
    """A file of data, and the flags that describe it, named as in `Track.from_file`."""

    data: Annotated[Path | None, Option(metavar="FILE", help="A table, an .npz or a text.")] = None
    target: Annotated[str | None, Option(metavar="COLUMN", help="A name, or a number from 0.")] = (
        None
    )
    task: Annotated[
        str | None, Option(help="regression or classification; inferred if left out.")
    ] = None
    test: Annotated[Path | None, Option(metavar="FILE", help="A fixed test set.")] = None
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep its groups within one split.")
    ] = None
    time: Annotated[str | None, Option(metavar="COLUMN", help="Split in order of this column.")] = (
        None
    )
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Leave it out. Repeatable.")
    ] = None
    decimal: Decimal = None
    separator: Separator = None


class ScoreFlags(NamedTuple):
    """How `compare` reads and judges scores, named as in `jb.compare`."""

    baseline: Annotated[str | None, Option(metavar="NAME", help="Its column or method.")] = None
    idea: Annotated[str | None, Option(metavar="NAME", help="Its column or method.")] = None
    metric: Annotated[str | None, Option(metavar="COLUMN", help="The column of scores.")] = None
    higher_is_better: Direction = None
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Keep these rows. Repeatable.")
    ] = None
    unpaired: Annotated[bool, Option("--unpaired", help="The runs share no seeds.")] = False
    keep_failed: Annotated[
        bool, Option("--keep-failed", help="Count a failed run as the worst.")
    ] = False
    seed_column: Annotated[str | None, Option(metavar="COLUMN", help="If not found by name.")] = (
        None
    )
    method_column: Annotated[str | None, Option(metavar="COLUMN", help="Likewise.")] = None
    pair_on: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Pair runs by it. Repeatable.")
    ] = None
    across: Annotated[
        str | None, Option(metavar="COLUMN", help="One verdict over its data sets.")
    ] = None
    unit: Annotated[
        str | None, Option(metavar="seed|task", help="With --across: these tasks, or their like.")
    ] = None
    take: Annotated[
        str | None, Option(metavar="last|best|mean", help="Which of each run's scores counts.")
    ] = None
    select: Annotated[
        str | None, Option(metavar="COLUMN", help="Choose each run's step or setting by it.")
    ] = None
    against: Annotated[
        float | None, Option(metavar="SCORE", help="A fixed target, in place of a baseline.")
    ] = None
    accept: Accept = None
    decimal: Decimal = None
    separator: Separator = None
    alpha: Alpha = 0.05
    margin: Annotated[
        float | None, Option(help="Even a significant difference within this share is negligible.")
    ] = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """`command` as Typer sees it: with the flags of each parameter that is a group of them."""
    parameters = inspect.signature(command).parameters.values()
    groups = {p.name: p.annotation for p in parameters if hasattr(p.annotation, "_fields")}

    @functools.wraps(command)
    def flat(**flags: object) -> None:
        made = {k: kind(*map(flags.pop, kind._fields)) for k, kind in groups.items()}
        command(**flags, **made)

    spread = []
    for parameter in parameters:
        flags = [parameter]
        if parameter.name in groups:
            flags = list(inspect.signature(parameter.annotation).parameters.values())
        spread += [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]
    flat.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    flat.__annotations__ = {flag.name: flag.annotation for flag in spread}
    return flat


def seed_count(text: str | None) -> Any:
    """The value of --seeds: a number, "auto", or None for the command's own default."""
    try:
        return text if text in ("auto", None) else int(text or "")
    except ValueError:
        raise InputError(f"--seeds takes a whole number or auto, not {text!r}.") from None


def literals(clauses: list[str] | None) -> dict[str, object]:
    """The values of --off. Each is a Python literal, or else text."""

    def value(text: str) -> object:
        try:
            return ast.literal_eval(
                {"true": "True", "false": "False", "none": "None"}.get(text, text)
            )
        except (ValueError, SyntaxError):
            return text

    return {name: value(text) for name, text in assignments("--off", "NAME=VALUE", clauses).items()}


def assignments(flag: str, form: str, clauses: list[str] | None) -> dict[str, str]:
    """The values of a repeatable flag of the form NAME=VALUE, as a dict."""
    parsed: dict[str, str] = {}
    for clause in clauses or ():
        name, equals, value = clause.partition("=")
        if not equals or name in parsed:
            raise InputError(f"{flag} takes {form}, once for each name, not {clause!r}.")
        parsed[name] = value
    return parsed

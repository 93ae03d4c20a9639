"""The flags that several commands share, and the track that the data flags describe."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from typer import Option

from jaxbench.spec.errors import InputError, listing, unknown

if TYPE_CHECKING:
    from jaxbench.tracks.track import Track

_TEXTS = (".txt", ".text", ".md", ".rst", "")

Out = Annotated[Path | None, Option(metavar="DIR", help="Write the report here; resume from here.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Check = Annotated[bool, Option("--check", help="Exit with status 1 unless the idea won.")]
Alpha = Annotated[float, Option(help="The level of the test.")]
Epochs = Annotated[int | None, Option(help="The length of training.")]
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


class Output(NamedTuple):
    """Where a report goes."""

    out: Out = None
    as_json: Json = False
    check: Check = False


class Training(NamedTuple):
    """The flags of every command that tunes and trains, named as in `jb.run`."""

    seed: Annotated[int, Option(help="The root of every random stream.")] = 0
    protocol: Annotated[str, Option(help="retune, or fixed to tune only once.")] = "retune"
    alpha: Alpha = 0.05
    margin: Annotated[
        float, Option(help="The share of what is left to gain that is negligible.")
    ] = 0.01
    precision: Annotated[str | None, Option(help="float32, tensorfloat32 or bfloat16.")] = None
    max_seeds: Annotated[
        int | None, Option(help="Where --seeds auto gives up.  [default: 128]")
    ] = None
    trials: Annotated[int | None, Option(help="The runs that each seed tunes each arm on.")] = None
    budget: Budget = "steps"
    start_from: Annotated[
        Path | None, Option(metavar="DIR", help="Begin each arm where this report's tuning ended.")
    ] = None


class DataFlags(NamedTuple):
    """A file of data, and the flags that describe it, named as in `Track.from_table`."""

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


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """`command` as Typer sees it: with the flags of each parameter that is a group of them."""
    parameters = inspect.signature(command).parameters.values()
    groups = {
        p.name: p.annotation for p in parameters if p.annotation in (Output, Training, DataFlags)
    }

    @functools.wraps(command)
    def flat(**flags: object) -> None:
        made = {k: kind(*map(flags.pop, kind._fields)) for k, kind in groups.items()}
        command(**flags, **made)

    spread = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for p in parameters
        for flag in (
            inspect.signature(p.annotation).parameters.values() if p.name in groups else [p]
        )
    ]
    flat.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    flat.__annotations__ = {flag.name: flag.annotation for flag in spread}
    return flat


def seed_count(text: str) -> int | Literal["auto"]:
    """The value of --seeds."""
    try:
        return "auto" if text == "auto" else int(text)
    except ValueError:
        raise InputError(f"--seeds takes a whole number or auto, not {text!r}.") from None


def chosen_track(name: str | None, flags: DataFlags) -> "Track | str | None":
    """The track that the flags ask for, if any."""
    given = {flag: value for flag, value in flags._asdict().items() if value not in (None, [])}
    if (data := given.pop("data", None)) is None:
        if given:
            raise InputError(f"--{next(iter(given))} describes a table. Give it with --data FILE.")
        return name
    if name is not None:
        raise InputError("Give --track or --data, not both.")
    from jaxbench.tracks.track import Track

    if data.suffix.lower() == ".npz":
        return _archive_track(data, given)
    if not given and data.suffix.lower() in _TEXTS:
        return Track.from_text(data)
    if flags.target is None:
        raise InputError(
            "--data needs --target COLUMN, the column to predict. "
            "To model a text, give a .txt file and no other data flag."
        )
    return Track.from_table(data, **given)


def _archive_track(path: Path, flags: Mapping[str, Any]) -> "Track":
    """Every array but the target is an input."""
    from jaxbench.tracks import datasets
    from jaxbench.tracks.track import Track

    if misfits := set(flags) & {"group", "time", "decimal", "separator"}:
        raise InputError(f"--{min(misfits)} is for tables. Leave it out for an .npz.")
    train, test = datasets.read_archive(path)
    if "test" in flags:
        test = datasets.read_archive(flags["test"])[0]
    usual = [
        name for name in train if name.lower() in ("y", "label", "labels", "target", "targets")
    ]
    if "target" not in flags and len(usual) != 1:
        raise InputError(f"{path} holds {listing(train)}. Name the array to predict with --target.")
    set_aside = [flags.get("target") or usual[0], *flags.get("drop", ())]
    for name in set_aside:
        if name not in train:
            raise unknown("array", name, train)
    inputs = [name for name in train if name not in set_aside]
    x = inputs[0] if len(inputs) == 1 else inputs
    track = Track.from_dataset(train, x, set_aside[0], test, task=flags.get("task"), name=path.stem)
    note = f"Predicting {set_aside[0]!r} from {listing(map(repr, inputs))}."
    return dataclasses.replace(track, notes=(note, *track.notes))


def conditions(clauses: list[str] | None) -> dict[str, str]:
    """The --where flags as a dict."""
    parsed: dict[str, str] = {}
    for clause in clauses or ():
        column, equals, value = clause.partition("=")
        if not equals or column in parsed:
            raise InputError(f"--where takes COLUMN=VALUE, once for a column, not {clause!r}.")
        parsed[column] = value
    return parsed

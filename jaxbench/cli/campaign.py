"""`jaxbench campaign`. Its track and its champion are rebuilt from what the folder keeps."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from jaxbench.api import idea_files
from jaxbench.campaign import sources
from jaxbench.cli import options as o
from jaxbench.cli import output, runtime
from jaxbench.spec.errors import InputError
from jaxbench.tables import files

if TYPE_CHECKING:
    from jaxbench.campaign.campaign import Campaign
    from jaxbench.campaign.ledger import Begin, Start
    from jaxbench.campaign.log import Book
    from jaxbench.campaign.recording import Idea
    from jaxbench.tracks.track import Track

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Try many ideas, and keep none by luck."
)

Folder = Annotated[Path, Argument(metavar="DIR", help="The campaign's folder.")]
Entrant = Annotated[
    str, Argument(metavar="FILE.py|OPTIMIZER", help="A file defines `idea`, an Arm.")
]

_NAMED = "optimizer"
"""The key of the source of an optimizer that was given by name."""


def _idea(name: str, role: str = "idea") -> "tuple[Idea, Mapping[str, Any]]":
    """The arm that `name` stands for, and all that its file defines."""
    from jaxbench.campaign.recording import Idea
    from jaxbench.learners import optimizers

    if not idea_files.is_file(name):
        return Idea(optimizers.named(name), {_NAMED: name}), {}
    with sources.noting_imports(path := idea_files.locate(name)) as source:
        names = idea_files.names_in(path)
    check = names.get("math_check") or getattr(names.get("experiment"), "math_check", None)
    return Idea(idea_files.arm_among(names, path, role), source, check), names  # type: ignore[arg-type]


def _rebuilt(event: "Start | Begin", role: str, scratch: Path) -> "tuple[Idea, Mapping[str, Any]]":
    first = next(iter(event.source), "")
    if first == _NAMED and "\n" not in event.source[first]:
        return _idea(event.source[first])
    if not first.endswith(".py"):
        raise InputError(f"{event.name} was given in Python, so carry the campaign on from there.")
    return _idea(str(sources.restore(event.source, scratch / role)), role)


def _track(flags: Mapping[str, Any], folder: Path, names: Mapping[str, Any]) -> "Track":
    """The track of the flags, or else of the baseline's file."""
    from jaxbench.tracks.track import prepare

    given = {name: flags.get(name) for name in o.DataFlags._fields}
    given |= {name: folder / flags[name] for name in ("data", "test") if flags.get(name)}
    experiment = names.get("experiment")
    own = names.get("track") or getattr(experiment, "track", "tabular")
    model, epochs = (flags.get(k) or getattr(experiment, k, None) for k in ("model", "epochs"))
    return prepare(o.chosen_track(flags.get("track"), o.DataFlags(**given)) or own, model, epochs)


def _keep_data(table: o.DataFlags, folder: Path) -> dict[str, str]:
    """Copy the data files into the folder, and give their places there."""
    places = {k: f"{k}/{path.name}" for k in ("data", "test") if (path := getattr(table, k))}
    try:
        for flag, place in places.items():
            (folder / flag).mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(shutil.SameFileError):
                shutil.copyfile(getattr(table, flag), folder / place)
    except OSError as error:
        raise InputError(f"Cannot copy the data into {folder}: {error.strerror}.") from None
    return places


@app.command()
@o.grouped
def start(
    folder: Folder,
    baseline: Entrant,
    *,
    track: o.TrackName = None,
    table: o.DataFlags,
    epochs: o.Epochs = None,
    model: o.Model = None,
    alpha: Annotated[
        float | None, Option(help="The chance of any false win.  [default: 0.05]")
    ] = None,
    budget: Annotated[
        str | None, Option(help="steps, or compute for the baseline's FLOPs.")
    ] = None,
    max_seeds: Annotated[int | None, Option(help="Of a confirmation.  [default: 128]")] = None,
    seed: Annotated[int | None, Option(help="From which all its seeds follow.")] = None,
    as_json: o.Json = False,
) -> None:
    """Start a campaign, with its baseline as the first champion."""
    with output.working(as_json):
        from jaxbench.campaign.campaign import Campaign
        from jaxbench.campaign.log import Book
        from jaxbench.campaign.views import INSTRUCTIONS

        runtime.start(distributed=False)
        idea, names = _idea(baseline, "baseline")
        flags = {"track": track, "epochs": epochs, "model": model, **table._asdict()}
        built = _track(flags, Path(), names)
        flags |= {} if (book := Book(folder)).started else _keep_data(table, folder)
        rules = {"alpha": alpha, "budget": budget, "max_seeds": max_seeds, "seed": seed}
        campaign = Campaign._of(book, built, idea, None, rules, flags)
    said = f"{campaign}\nInstructions for an agent: {folder / INSTRUCTIONS}"
    print(json.dumps(campaign.to_dict(), indent=1) if as_json else said)


def _reopened(book: "Book", scratch: Path) -> "Campaign":
    from jaxbench.campaign.campaign import Campaign

    ledger = book.ledger
    baseline, names = _rebuilt(ledger.start, "baseline", scratch)
    champion = (
        None
        if ledger.champion is ledger.start
        else _rebuilt(ledger.champion, "idea", scratch)[0].arm
    )
    return Campaign._of(
        book, _track(ledger.start.flags or {}, book.folder, names), baseline, champion, {}, None
    )


@contextlib.contextmanager
def _limited(
    seconds: float | None, book: "Book", begin: "Begin", as_json: bool, check: bool
) -> Iterator[None]:
    """End the process once the time is up, since a hang inside XLA cannot be interrupted."""
    from jaxbench.campaign import status as views
    from jaxbench.campaign.ledger import End

    number, stdout = len(book.ledger.entries) + 1, os.dup(1)

    def expire() -> None:
        try:
            with book.writing:  # It is never let go, so nothing is recorded after this.
                end = End(
                    "crashed",
                    "speed_it_up",
                    error=f"It ran past the limit of {seconds:g} s.",
                    seconds=seconds or 0,
                )
                book.finish(number, begin, end)
                attempt = views.attempt(book.ledger.entries[number - 1], book.folder)
                os.write(stdout, f"{views.brief(attempt) if as_json else attempt}\n".encode())
                os._exit(int(check and attempt.status != "kept"))
        except InputError as error:
            print(f"error: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(2)

    timer = threading.Timer(seconds or 0, expire)
    try:
        if seconds:
            timer.start()
        yield
    finally:
        timer.cancel()
        os.close(stdout)


@app.command("try")
def try_(
    folder: Folder,
    idea: Entrant,
    note: Annotated[str, Option(metavar="TEXT", help="What the idea is.")] = "",
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Then it counts as crashed.")
    ] = None,
    as_json: o.Json = False,
    check: Annotated[bool, Option("--check", help="Exit with status 1 unless it is kept.")] = False,
) -> None:
    """Try one idea against the champion. A second command waits for the first."""
    from jaxbench.campaign import status as views
    from jaxbench.campaign.ledger import Begin
    from jaxbench.campaign.log import Book, now

    if time_limit is not None and not 0 < time_limit < threading.TIMEOUT_MAX:
        raise InputError(f"--time-limit takes a number of seconds above 0, not {time_limit}.")
    path, book = idea_files.locate(idea) if idea_files.is_file(idea) else None, Book(folder)
    source = {path.name: files.read_text(path)} if path else {_NAMED: idea}
    if book.ledger.start.flags is None:
        raise InputError(f"{folder} was started in Python, so carry it on from there.")
    with book.journal.held(), tempfile.TemporaryDirectory() as scratch:
        begin = Begin(now(), path.stem if path else idea, note, None, source)
        with output.working(as_json):
            runtime.start(distributed=False)
            campaign, named = _reopened(book, Path(scratch)), None if path else _idea(idea)[0]
        with _limited(time_limit, book, begin, as_json, check), output.working(as_json):
            attempt = campaign._attempt(lambda: named or _idea(idea)[0], begin)
    print(views.brief(attempt) if as_json else attempt)
    if check and attempt.status != "kept":
        sys.exit(1)


@app.command()
def status(folder: Folder, as_json: o.Json = False) -> None:
    """Show the champion and the attempts, and bring the campaign's page up to date."""
    from jaxbench.campaign import views as campaign_views
    from jaxbench.campaign.log import Book
    from jaxbench.report.serial import strict

    now = Book(folder).status()
    print(json.dumps(strict(now), indent=1) if as_json else campaign_views.as_text(now))
    if campaign_views.write_page(now, folder):
        print(f"Page: {folder / campaign_views.PAGE}", file=sys.stderr if as_json else sys.stdout)

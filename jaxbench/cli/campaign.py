"""`jaxbench campaign`: the commands over `jb.Campaign`."""

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import Argument, Option

import jaxbench as jb
from jaxbench.cli import options as o
from jaxbench.cli import output, runtime
from jaxbench.cli import script as s
from jaxbench.experiment.invocation import Command
from jaxbench.spec import secrets
from jaxbench.storage import folders

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Try many ideas, and keep none by luck."
)

WORKERS = "workers.json"
"""Where `start` was told to run scripts. Each later command may say otherwise."""

Folder = Annotated[Path, Argument(metavar="DIR", help="The campaign's folder.")]


class SeedFlags(NamedTuple):
    """The seeds of an experiment on the champion, named as in `jb.run`."""

    seeds: Annotated[
        str | None, Option(metavar="N|auto", help="Pairs, or add them until decided.")
    ] = None
    seed: Annotated[int | None, Option(help="Their root; by default a fresh one.")] = None
    max_seeds: Annotated[int | None, Option(help="Where --seeds auto gives up.")] = None
    accept: o.Accept = None

    def given(self) -> dict[str, Any]:
        """These flags as arguments."""
        return self._asdict() | {"seeds": o.seed_count(self.seeds)}


class Rules(NamedTuple):
    """What a campaign fixes at its start, named as in `jb.Campaign`."""

    alpha: Annotated[float | None, Option(help="The chance of any false win.  [default: 0.05]")] = (
        None
    )
    budget: Annotated[str | None, Option(help="steps, or compute for the baseline's FLOPs.")] = None
    max_seeds: Annotated[
        int | None, Option(help="Of a confirmation, from 32.  [default: 128; scripts 32]")
    ] = None
    seed: Annotated[int | None, Option(help="From which all its seeds follow.")] = None
    max_cost: Annotated[
        float | None, Option(metavar="RATIO", help="Of a run, against the first baseline's.")
    ] = None
    margin: o.Margin = None
    trials: Annotated[int | None, Option(help="On each seed of a confirmation.")] = None
    accept: o.Accept = None


class ResultFlags(NamedTuple):
    """How long an attempt may take, and how its result is given."""

    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Then it counts as crashed.")
    ] = None
    as_json: o.Json = False
    check: Annotated[bool, Option("--check", help="Exit with status 1 unless it is kept.")] = False
    accept: o.Accept = None


@contextlib.contextmanager
def opened(folder: Path, where: s.Workers, as_json: bool) -> "Iterator[jb.Campaign]":
    """The campaign, ready to train, while standard output is kept clean."""
    is_tree = jb.Campaign(folder).on_scripts
    if not is_tree and any(where):
        raise jb.InputError("--workers, --gpus, --dask and --slurm are for a campaign on a script.")
    if is_tree and not any(where._replace(read_only=None)) and (folder / WORKERS).exists():
        recorded = s.Workers(**json.loads((folder / WORKERS).read_text()))
        where = recorded.changed(secrets.unmasked)._replace(read_only=where.read_only)
    with output.working(as_json), contextlib.ExitStack() as stack:
        if not is_tree:
            runtime.start(distributed=False)
        executor = stack.enter_context(where.executor(folder / "attempts")) if is_tree else None
        yield jb.Campaign(folder, executor=executor, read_only=where.read_only)


@app.command(cls=s.WithPairs)
@o.grouped
def start(
    folder: Folder,
    baseline: Annotated[
        str | None, Argument(metavar="[FILE.py|OPTIMIZER]", help="A file defines `idea`, an Arm.")
    ] = None,
    *,
    track: o.TrackName = None,
    table: o.DataFlags,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    model: o.Model = None,
    rules: Rules,
    script: Annotated[
        str | None, Option(metavar="COMMAND", help="In place of a baseline: run this on the tree.")
    ] = None,
    protect: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Files that must not change. Repeatable.")
    ] = None,
    unprotected: Annotated[
        bool, Option("--unprotected", help="Let attempts change even the scoring code.")
    ] = False,
    scores: s.ObjectiveFlags,
    arms: s.ArmFlags,
    width: Annotated[int | None, Option(metavar="N", help="Fills {width}.")] = None,
    where: s.Workers,
    timeout: s.Timeout = None,
    sources: s.Sources = None,
    as_json: o.Json = False,
) -> None:
    """Start a campaign. Its first champion is the baseline, or with --script the current folder."""
    of_scripts = scores != s.ObjectiveFlags() or any(
        (*arms, *where, protect, unprotected, width, timeout, sources)
    )
    if (baseline is None) == (script is None):
        raise jb.InputError('Give one baseline: a file, an optimizer, or --script "COMMAND".')
    of_engine = any((track, *table, steps, model))
    has_wrong_flags = of_scripts if script is None else of_engine
    if has_wrong_flags:
        raise jb.InputError(
            "--track, --data, --model and --steps are for a baseline in the engine, and --metric, "
            "--tune, --protect and the like are for --script. Give one kind."
        )
    given: dict[str, Any] = {"epochs": epochs, **rules._asdict()}
    with output.working(as_json):
        if script is None:
            runtime.start(distributed=False)
            given |= {"model": model, "steps": steps, "data": table._asdict()}
            campaign = jb.Campaign(folder, track, baseline, **given)
        else:
            tune = list(arms.tune or ())
            if width is not None:
                tune.append(f"width={width}")
            (arm,) = arms._replace(tune=tune).scripts([script])
            first = dataclasses.replace(arm, sources=sources)
            with where.executor(folder / "attempts") as executor:
                given |= {"protect": protect or (), "timeout": timeout, "executor": executor}
                given |= {"read_only": where.read_only, "unprotected": unprotected}
                campaign = jb.Campaign(folder, scores.objective(), first, **given)
            if any(where):
                folders.put(folder / WORKERS, json.dumps(where.changed(secrets.masked)._asdict()))
    summary = f"{campaign}\nInstructions for an agent: {folder / 'INSTRUCTIONS.md'}"
    print(json.dumps(campaign.to_dict(), indent=1) if as_json else summary)


def _attempt(
    folder: Path, where: s.Workers, to: ResultFlags, make: "Callable[..., jb.Attempt]"
) -> None:
    """Print the attempt that `make` gives for the campaign, even if its time runs out."""

    def shown(attempt: "jb.Attempt") -> tuple[str, int]:
        text = attempt.to_json() if to.as_json else str(attempt)
        return text, int(to.check and attempt.status != "kept")

    def expired(attempt: "jb.Attempt") -> None:
        text, code = shown(attempt)
        print(text, file=stdout, flush=True)
        os._exit(code)

    with (
        open(os.dup(1), "w", encoding="utf-8") as stdout,
        opened(folder, where, to.as_json) as campaign,
    ):
        text, code = shown(
            make(campaign, accept=to.accept or (), time_limit=to.time_limit, on_time_limit=expired)
        )
    print(text)
    sys.exit(code)


@app.command("try")
@o.grouped
def try_(
    folder: Folder,
    idea: Annotated[
        str,
        Argument(metavar="FILE.py|OPTIMIZER|TREE", help="A file defines `idea`. A tree is often ."),
    ],
    *,
    note: Annotated[str, Option(metavar="TEXT", help="What the idea is.")] = "",
    no_worse: Annotated[
        float | None,
        Option(metavar="SHARE", help="Keep it if it loses less than this, such as 0.02."),
    ] = None,
    to: ResultFlags,
    where: s.Workers,
) -> None:
    """Try one idea against the champion. Several of these may run at once."""
    _attempt(
        folder,
        where,
        to,
        lambda campaign, **limit: campaign.attempt(idea, note, no_worse=no_worse, **limit),
    )


@app.command()
@o.grouped
def again(
    folder: Folder,
    attempt: Annotated[int, Argument(metavar="N", help="The number of an earlier attempt.")],
    *,
    to: ResultFlags,
    where: s.Workers,
) -> None:
    """Screen a near miss on more seeds, against today's champion."""
    _attempt(folder, where, to, lambda campaign, **limit: campaign.again(attempt, **limit))


@app.command()
def status(folder: Folder, as_json: o.Json = False) -> None:
    """Show the champion and the attempts, and bring the campaign's page up to date."""
    campaign = jb.Campaign(folder)
    output.show(campaign, as_json)
    if page := campaign.save_page():
        print(f"Page: {page}", file=sys.stderr if as_json else sys.stdout)


@app.command()
def champion(
    folder: Folder,
    attempt: Annotated[
        int | None, Option(metavar="N", help="Another attempt's. The first baseline is 0.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Write all its files here.")] = None,
) -> None:
    """Print the champion's source, ready to edit."""
    text = jb.Campaign(folder).champion_source(attempt, out)
    if out is not None:
        print(f"Its files are in {out}{os.sep}")
    else:
        sys.stdout.write(output.harmless(text) if sys.stdout.isatty() else text)


def _deliver(report: "jb.Report", to: o.Output) -> None:
    with output.delivering(o.Output(report.folder, to.as_json, to.check)) as deliver:
        deliver(report)


@app.command()
@o.grouped
def check(
    context: typer.Context,
    folder: Folder,
    *,
    track: Annotated[list[str] | None, Option(metavar="NAME", help="Repeatable.")] = None,
    width: Annotated[list[int] | None, Option(metavar="N", help="Repeatable.")] = None,
    epochs: Annotated[list[int] | None, Option(metavar="N", help="Repeatable.")] = None,
    seeds: SeedFlags,
    to: o.Output,
    where: s.Workers,
) -> None:
    """Judge the champion against the first baseline, across tracks, widths and lengths."""
    with opened(folder, where, to.as_json) as campaign:
        axes = track or None, width or None, epochs or None
        report = campaign.check(*axes, out=to.out, command=Command(context.obj), **seeds.given())
    _deliver(report, to)


@app.command()
@o.grouped
def ablate(
    context: typer.Context,
    folder: Folder,
    *,
    off: o.Off = None,
    factorial: o.Factorial = False,
    seeds: SeedFlags,
    to: o.Output,
    where: s.Workers,
) -> None:
    """Find which parts of the champion earn its gain."""
    if not off:
        raise jb.InputError("Say what to switch off, such as --off momentum=0.")
    with opened(folder, where, to.as_json) as campaign:
        parts = s.off_values(off) if campaign.on_scripts else o.literals(off)
        report = campaign.ablate(
            parts, factorial=factorial, out=to.out, command=Command(context.obj), **seeds.given()
        )
    _deliver(report, to)

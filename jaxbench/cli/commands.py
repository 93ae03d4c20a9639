"""The commands. Each turns its flags into one call of the public interface."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import jaxbench as jb
from jaxbench.api import idea_files
from jaxbench.cli import campaign, output, runtime
from jaxbench.cli import options as o
from jaxbench.spec import catalog

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Importing rich would double the time that --help takes.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(campaign.app, name="campaign")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxbench {jb.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Does this training idea really beat a well-tuned baseline?"""


Idea = Annotated[str, Argument(metavar="NAME|FILE.py", help="A file defines `experiment`.")]


@app.command()
@o.grouped
def run(
    idea: Idea,
    *,
    seeds: o.Seeds = "8",
    to: o.Output,
    how: o.Training,
    epochs: o.Epochs = None,
    model: o.Model = None,
    track: o.TrackName = None,
    table: o.DataFlags,
    distributed: o.Distributed = False,
) -> None:
    """Judge an idea against its tuned baseline."""

    def work() -> "jb.Report | None":
        path, count = idea_files.locate(idea), o.seed_count(seeds)
        shows = runtime.start(distributed)
        experiment = idea_files.load(
            path, track=o.chosen_track(track, table), epochs=epochs, model=model
        )
        report = jb.run(experiment, seeds=count, out=to.out, **how._asdict())
        return report if shows else None

    output.deliver(work, *to)


@app.command()
@o.grouped
def suite(
    idea: Idea,
    *,
    track: Annotated[list[str] | None, Option(metavar="NAME", help="Repeatable.")] = None,
    width: Annotated[list[int] | None, Option(metavar="N", help="Repeatable.")] = None,
    epochs: Annotated[list[int] | None, Option(metavar="N", help="Repeatable.")] = None,
    seeds: o.Seeds = "8",
    to: o.Output,
    how: o.Training,
    model: o.Model = None,
    table: o.DataFlags,
    distributed: o.Distributed = False,
) -> None:
    """Judge an idea across tracks, widths and lengths."""

    def work() -> "jb.Report | None":
        path, count = idea_files.locate(idea), o.seed_count(seeds)
        shows = runtime.start(distributed)
        tracks = list(filter(None, [*(track or ()), o.chosen_track(None, table)]))
        axes = tracks or None, width or None, epochs or None
        report = jb.suite(
            idea_files.load(path, model=model), *axes, seeds=count, out=to.out, **how._asdict()
        )
        return report if shows else None

    output.deliver(work, *to)


@app.command()
@o.grouped
def race(
    optimizers: Annotated[
        list[str], Argument(metavar="OPTIMIZER|FILE.py...", help="The first is the baseline.")
    ],
    *,
    seeds: Annotated[
        str | None, Option(metavar="N|auto", help="By default, enough for Holm's correction.")
    ] = None,
    second_knob: Annotated[
        bool, Option("--second-knob", help="Also tune each optimizer's weight decay or momentum.")
    ] = False,
    to: o.Output,
    how: o.Training,
    epochs: o.Epochs = None,
    model: o.Model = None,
    track: o.TrackName = None,
    table: o.DataFlags,
    distributed: o.Distributed = False,
) -> None:
    """Rank tuned optimizers and ideas, and test each against the first."""

    def work() -> "jb.Report | None":
        count = None if seeds is None else o.seed_count(seeds)
        shows = runtime.start(distributed)
        report = jb.race(
            [
                idea_files.load_arm(idea_files.locate(n)) if idea_files.is_file(n) else n
                for n in optimizers
            ],
            o.chosen_track(track, table) or "tabular",
            seeds=count,
            epochs=epochs,
            model=model,
            second_knob=second_knob,
            out=to.out,
            **how._asdict(),
        )
        return report if shows else None

    output.deliver(work, *to)


@app.command()
def compare(
    file: Annotated[
        Path, Argument(help="A table of all arms, or the baseline's scores or folder of logs.")
    ],
    second: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The idea's scores or logs.")
    ] = None,
    baseline: Annotated[str | None, Option(metavar="NAME", help="Its column or method.")] = None,
    idea: Annotated[str | None, Option(metavar="NAME", help="Its column or method.")] = None,
    metric: Annotated[str | None, Option(metavar="COLUMN", help="The column of scores.")] = None,
    higher_is_better: Annotated[
        bool, Option("--higher-is-better", help="As for accuracy.")
    ] = False,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Keep these rows. Repeatable.")
    ] = None,
    unpaired: Annotated[bool, Option("--unpaired", help="The runs share no seeds.")] = False,
    keep_failed: Annotated[
        bool, Option("--keep-failed", help="Count a failed run as the worst.")
    ] = False,
    seed_column: Annotated[
        str | None, Option(metavar="COLUMN", help="If not found by name.")
    ] = None,
    method_column: Annotated[str | None, Option(metavar="COLUMN", help="Likewise.")] = None,
    pair_on: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Pair runs by it. Repeatable.")
    ] = None,
    across: Annotated[
        str | None, Option(metavar="COLUMN", help="One verdict over its data sets.")
    ] = None,
    take: Annotated[
        str | None, Option(metavar="last|best", help="Which score of each run's log.")
    ] = None,
    against: Annotated[
        float | None, Option(metavar="SCORE", help="A fixed target, in place of a baseline.")
    ] = None,
    accept: Annotated[
        list[str] | None, Option(metavar="CODE", help="A finding that is not to block. Repeatable.")
    ] = None,
    decimal: o.Decimal = None,
    separator: o.Separator = None,
    alpha: o.Alpha = 0.05,
    margin: Annotated[
        float | None, Option(help="Even a significant difference within this share is negligible.")
    ] = None,
    out: o.Out = None,
    as_json: o.Json = False,
    check: o.Check = False,
) -> None:
    """Test per-seed scores from runs that were trained elsewhere."""

    def work() -> "jb.Report":
        return jb.compare(
            file,
            second,
            baseline=baseline,
            idea=idea,
            metric=metric,
            higher_is_better=higher_is_better,
            where=o.conditions(where),
            unpaired=unpaired,
            keep_failed=keep_failed,
            seed_column=seed_column,
            method_column=method_column,
            pair_on=pair_on or (),
            across=across,
            take=take,
            against=against,
            accept=accept or (),
            decimal=decimal,
            separator=separator,
            alpha=alpha,
            out=out,
            **({} if margin is None else {"margin": margin}),  # type: ignore[arg-type]
        )

    output.deliver(work, out, as_json, check)


@app.command()
def audit(
    report: Annotated[Path, Argument(help="A report file or a run folder.")],
    out: o.Out = None,
    as_json: o.Json = False,
    check: o.Check = False,
) -> None:
    """Recompute a report and look for faults in its experiment."""
    output.deliver(lambda: jb.audit(report, out=out), out, as_json, check)


@app.command("list")
def list_(as_json: o.Json = False) -> None:
    """List the built-in ideas, tracks and models."""
    sections = {
        "ideas": {name: idea_files.summary(path) for name, path in idea_files.built_in().items()},
        "tracks": {name: entry.summary for name, entry in catalog.TRACKS.items()},
        "models": {name: entry.summary for name, entry in catalog.MODELS.items()},
    }
    if as_json:
        print(json.dumps(sections, indent=1))
        return
    for title, entries in sections.items():
        print(title.capitalize(), *(f"  {n:19}{text}" for n, text in entries.items()), sep="\n")
    print("Optimizers for `race`\n  any in optax, such as adamw, lion, muon, prodigy or sgd")


@app.command()
def new(name: Annotated[str, Argument(help="The file to write, with or without .py.")]) -> None:
    """Write a small working idea file to start from, and a test of it."""
    path, test = (shlex.quote(str(place)) for place in idea_files.create(name))
    print(f"Wrote {path} and {test}. Edit them, then: pytest {test} && jaxbench run {path}")

"""The commands. Each turns its flags into one call of the public interface."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import jaxbench as jb
from jaxbench.cli import campaign, output, script
from jaxbench.cli import options as o
from jaxbench.experiment import idea_files
from jaxbench.experiment.data_files import chosen_track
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
    context: typer.Context,
    idea: Idea,
    *,
    seeds: o.Seeds = "8",
    to: o.Output,
    how: o.TrainingFlags,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    model: o.Model = None,
    track: o.TrackName = None,
    table: o.DataFlags,
    distributed: o.Distributed = False,
    dry_run: o.DryRun = False,
    standard: o.Standard = True,
) -> None:
    """Judge an idea against its tuned baseline."""
    path = idea_files.locate(idea)
    count = o.seed_count(seeds)
    with output.delivering(to, distributed) as deliver:
        chosen = chosen_track(track, table._asdict())
        command = idea_files.command_of(context.obj, [idea])
        experiment = idea_files.load(path, track=chosen, epochs=epochs, steps=steps, model=model)
        judge = jb.plan if dry_run else jb.run
        deliver(
            judge(
                experiment,
                seeds=count,
                out=to.out,
                standard=standard,
                command=command,
                **how._asdict(),
            )
        )


@app.command()
@o.grouped
def suite(
    context: typer.Context,
    idea: Idea,
    *,
    track: Annotated[list[str] | None, Option(metavar="NAME", help="Repeatable.")] = None,
    width: Annotated[list[int] | None, Option(metavar="N", help="Repeatable.")] = None,
    epochs: Annotated[list[int] | None, Option(metavar="N", help="Repeatable.")] = None,
    steps: o.Steps = None,
    seeds: o.Seeds = "8",
    to: o.Output,
    how: o.TrainingFlags,
    model: o.Model = None,
    table: o.DataFlags,
    distributed: o.Distributed = False,
    dry_run: o.DryRun = False,
) -> None:
    """Judge an idea across tracks, widths and lengths."""
    if epochs and steps:
        raise jb.InputError("Give --epochs or --steps, not both.")
    path = idea_files.locate(idea)
    count = o.seed_count(seeds)
    with output.delivering(to, distributed) as deliver:
        tracks = list(filter(None, [*(track or ()), chosen_track(None, table._asdict())]))
        command = idea_files.command_of(context.obj, [idea])
        experiment = idea_files.load(path, model=model, steps=steps)
        axes = tracks or None, width or None, epochs or None
        judge = jb.plan if dry_run else jb.suite
        deliver(judge(experiment, *axes, seeds=count, out=to.out, command=command, **how._asdict()))


@app.command()
@o.grouped
def race(
    context: typer.Context,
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
    how: o.TrainingFlags,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    model: o.Model = None,
    track: o.TrackName = None,
    table: o.DataFlags,
    distributed: o.Distributed = False,
    dry_run: o.DryRun = False,
    standard: o.Standard = True,
) -> None:
    """Rank tuned optimizers and ideas, and test each against the first."""
    given = {
        "seeds": o.seed_count(seeds),
        "epochs": epochs,
        "steps": steps,
        "model": model,
        "standard": standard,
        **how._asdict(),
    }
    with output.delivering(to, distributed) as deliver:
        given["command"] = idea_files.command_of(
            context.obj, filter(idea_files.is_file, optimizers)
        )
        arms = idea_files.arms_among(optimizers)
        chosen = chosen_track(track, table._asdict()) or "tabular"
        judge = jb.plan if dry_run else jb.race
        deliver(judge(arms, chosen, second_knob=second_knob, out=to.out, **given))


@app.command()
@o.grouped
def benchmark(
    context: typer.Context,
    arms: Annotated[
        list[str],
        Argument(metavar="OPTIMIZER|FILE.py...", help="A name gets the standard recipe."),
    ],
    *,
    size: Annotated[str, Option(help="small for a CPU; medium or large for a GPU.")] = "small",
    track: Annotated[
        list[str] | None, Option(metavar="NAME", help="In place of the usual four. Repeatable.")
    ] = None,
    seeds: o.Seeds = "8",
    to: o.Output,
    how: o.TrainingFlags,
    table: o.DataFlags,
    distributed: o.Distributed = False,
    dry_run: o.DryRun = False,
) -> None:
    """Make a table of arms by tracks, against the standard baseline."""
    given = {"size": size, "seeds": o.seed_count(seeds), "out": to.out, **how._asdict()}
    with output.delivering(to, distributed) as deliver:
        given["command"] = idea_files.command_of(context.obj, filter(idea_files.is_file, arms))
        tracks = list(filter(None, [*(track or ()), chosen_track(None, table._asdict())]))
        judge = jb.plan if dry_run else jb.benchmark
        deliver(judge(idea_files.arms_among(arms), tracks=tracks or None, **given))


@app.command()
@o.grouped
def ablate(
    context: typer.Context,
    idea: Annotated[
        str, Argument(metavar="NAME|FILE.py", help="A file defines `experiment` or `idea`.")
    ],
    *,
    off: o.Off = None,
    factorial: o.Factorial = False,
    seeds: Annotated[
        str | None, Option(metavar="N|auto", help="By default, enough for Holm's correction.")
    ] = None,
    to: o.Output,
    how: o.TrainingFlags,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    model: o.Model = None,
    track: o.TrackName = None,
    table: o.DataFlags,
    distributed: o.Distributed = False,
    dry_run: o.DryRun = False,
) -> None:
    """Find which parts of an idea earn its gain."""
    path = idea_files.locate(idea)
    parts = o.literals(off)
    if not parts:
        raise jb.InputError(
            "Say what to switch off, such as --off momentum=0 or --off augment=None."
        )
    given = {"factorial": factorial, "seeds": o.seed_count(seeds), "out": to.out, **how._asdict()}
    with output.delivering(to, distributed) as deliver:
        chosen = chosen_track(track, table._asdict())
        given["command"] = idea_files.command_of(context.obj, [idea])
        arm, where = idea_files.load_idea(
            path, track=chosen, epochs=epochs, steps=steps, model=model
        )
        judge = jb.plan if dry_run else jb.ablate
        deliver(judge(arm, parts, **where, **given))


app.command(cls=script.WithPairs)(script.script)


@app.command()
@o.grouped
def compare(
    context: typer.Context,
    file: Annotated[
        Path, Argument(help="A table of all arms, or the baseline's scores or folder of logs.")
    ],
    second: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The idea's scores or logs.")
    ] = None,
    *,
    how: o.ScoreFlags,
    to: o.Output,
) -> None:
    """Test per-seed scores from runs that were trained elsewhere."""
    given = {name: value for name, value in how._asdict().items() if value is not None}
    given["where"] = o.assignments("--where", "COLUMN=VALUE", how.where)
    with output.delivering(to) as deliver:
        report = jb.compare(file, second, out=to.out, command=context.obj, **given)
        deliver(report)
        output.complain(report.to_dict()["notes"][0], as_json=False)


@app.command()
@o.grouped
def audit(
    context: typer.Context,
    report: Annotated[Path, Argument(help="A report file or a run folder.")],
    *,
    to: o.Output,
    accept: o.Accept = None,
) -> None:
    """Recompute a report and look for faults in its experiment."""
    with output.delivering(to) as deliver:
        deliver(jb.audit(report, out=to.out, accept=accept or (), command=context.obj))


Folder = Annotated[Path, Argument(metavar="DIR", help="The folder that --out named.")]


@app.command()
def status(folder: Folder, as_json: o.Json = False) -> None:
    """Say how far some work has got, whether it is running or not."""
    output.show(jb.status(folder), as_json)


@app.command()
def rerun(
    folder: Folder,
    out: Annotated[Path, Option(metavar="NEW", help="A folder for the new report.")],
    as_json: o.Json = False,
) -> None:
    """Repeat an experiment from its folder. This runs the Python that the folder holds."""
    with output.working(as_json, "The same command carries on."):
        again = jb.rerun(folder, out=out)
    output.show(again, as_json)


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path, Argument(metavar="OUT", help="A new folder.")],
    seed: Annotated[int, Option(help="The seed whose run is exported.")] = 0,
    as_json: o.Json = False,
) -> None:
    """Write the source, knobs, weights and model of the better arm, or of a campaign's champion."""
    loaded = jb.load(folder)
    if isinstance(loaded, jb.Campaign):
        with campaign.opened(folder, script.Workers(), as_json) as night:
            exported = night.export(out, seed)
    elif isinstance(loaded, jb.Report):
        exported = loaded.export(out, seed)
    else:
        raise jb.InputError(
            f"{folder} holds no report. Give the folder of a run, race, ablation or campaign."
        )
    if isinstance(exported, Path):
        summary = f"Wrote {out}: the tree in source/, change.diff, and one run in run/."
        print(json.dumps({"folder": str(exported)}) if as_json else summary)
    else:
        output.show(exported, as_json)
        print(f"Export: {out}", file=sys.stderr)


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
    print("Optimizers for `race` and `benchmark`")
    print("  any in optax, such as adamw, lion, muon, prodigy or sgd")


@app.command()
def new(name: Annotated[str, Argument(help="The file to write, with or without .py.")]) -> None:
    """Write a small working idea file to start from, and a test of it."""
    path, test = (shlex.quote(str(place)) for place in idea_files.create(name))
    print(f"Wrote {path} and {test}. Edit them, then: pytest {test} && jaxbench run {path}")

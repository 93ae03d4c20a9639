"""The commands. Each turns its flags into one call of the public interface."""

import dataclasses
import json
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import jaxbench as jb
from jaxbench.cli import ideas, output, runtime
from jaxbench.cli import options as o
from jaxbench.spec import catalog

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Importing rich would double the time that --help takes.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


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


@app.command()
def run(
    idea: Annotated[str, Argument(metavar="NAME|FILE.py", help="A file defines `experiment`.")],
    seeds: Annotated[str, Option(metavar="N|auto", help="Pairs, or add them until decided.")] = "8",
    seed: o.Seed = 0,
    out: o.Out = None,
    as_json: o.Json = False,
    check: o.Check = False,
    protocol: o.Protocol = "retune",
    alpha: o.Alpha = 0.05,
    margin: o.Margin = 0.01,
    epochs: o.Epochs = None,
    track: o.TrackName = None,
    data: o.Data = None,
    target: o.Target = None,
    task: o.Task = None,
    test: o.Test = None,
    group: o.Group = None,
    time: o.Time = None,
    drop: o.Drop = None,
    decimal: o.Decimal = None,
    distributed: o.Distributed = False,
    precision: o.Precision = None,
    max_seeds: o.MaxSeeds = None,
    trials: o.Trials = None,
    model: o.Model = None,
) -> None:
    """Judge an idea against its tuned baseline."""
    table = o.TableFlags(target, task, test, group, time, drop, decimal)

    def work() -> "jb.Report | None":
        path, count = ideas.locate(idea), o.seed_count(seeds)
        shows = runtime.start(distributed)
        experiment = ideas.load(path)
        experiment = dataclasses.replace(
            experiment,
            track=o.chosen_track(track, data, table) or experiment.track,
            epochs=experiment.epochs if epochs is None else epochs,
            model=model or experiment.model,
        )
        report = jb.run(
            experiment,
            seeds=count,
            seed=seed,
            out=out,
            protocol=protocol,
            alpha=alpha,
            margin=margin,
            precision=precision,
            max_seeds=max_seeds,
            trials=trials,
        )
        return report if shows else None

    output.deliver(work, out, as_json, check)


@app.command()
def race(
    optimizers: Annotated[
        list[str], Argument(metavar="OPTIMIZER|FILE.py...", help="The first is the baseline.")
    ],
    seeds: Annotated[
        str | None, Option(metavar="N|auto", help="By default, enough for Holm's correction.")
    ] = None,
    seed: o.Seed = 0,
    out: o.Out = None,
    as_json: o.Json = False,
    check: o.Check = False,
    protocol: o.Protocol = "retune",
    alpha: o.Alpha = 0.05,
    margin: o.Margin = 0.01,
    epochs: o.Epochs = None,
    track: o.TrackName = None,
    data: o.Data = None,
    target: o.Target = None,
    task: o.Task = None,
    test: o.Test = None,
    group: o.Group = None,
    time: o.Time = None,
    drop: o.Drop = None,
    decimal: o.Decimal = None,
    distributed: o.Distributed = False,
    precision: o.Precision = None,
    max_seeds: o.MaxSeeds = None,
    trials: o.Trials = None,
    model: o.Model = None,
    second_knob: Annotated[
        bool, Option("--second-knob", help="Also tune each optimizer's weight decay or momentum.")
    ] = False,
) -> None:
    """Rank tuned optimizers and ideas, and test each against the first."""
    table = o.TableFlags(target, task, test, group, time, drop, decimal)

    def work() -> "jb.Report | None":
        count = None if seeds is None else o.seed_count(seeds)
        shows = runtime.start(distributed)
        report = jb.race(
            [ideas.load_arm(ideas.locate(n)) if ideas.is_file(n) else n for n in optimizers],
            o.chosen_track(track, data, table) or "tabular",
            seeds=count,
            seed=seed,
            epochs=epochs,
            model=model,
            second_knob=second_knob,
            out=out,
            protocol=protocol,
            alpha=alpha,
            margin=margin,
            precision=precision,
            max_seeds=max_seeds,
            trials=trials,
        )
        return report if shows else None

    output.deliver(work, out, as_json, check)


@app.command()
def compare(
    file: Annotated[Path, Argument(help="A table of both arms, or the baseline's scores.")],
    second: Annotated[Path | None, Argument(metavar="[FILE]", help="The idea's scores.")] = None,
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
        bool, Option("--keep-failed", help="Count a blank score as the worst.")
    ] = False,
    seed_column: Annotated[
        str | None, Option(metavar="COLUMN", help="If not found by name.")
    ] = None,
    method_column: Annotated[str | None, Option(metavar="COLUMN", help="Likewise.")] = None,
    decimal: o.Decimal = None,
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
            decimal=decimal,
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
        "ideas": {name: ideas.summary(path) for name, path in ideas.built_in().items()},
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
    path, test = (shlex.quote(str(place)) for place in ideas.create(name))
    print(f"Wrote {path} and {test}. Edit them, then: pytest {test} && jaxbench run {path}")

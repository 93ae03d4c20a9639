"""`jaxbench campaign`: the commands over `jb.Campaign`."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxbench as jb
from jaxbench.cli import options as o
from jaxbench.cli import output, runtime

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Try many ideas, and keep none by luck."
)

Folder = Annotated[Path, Argument(metavar="DIR", help="The campaign's folder.")]
ArmSource = Annotated[
    str, Argument(metavar="FILE.py|OPTIMIZER", help="A file defines `idea`, an Arm.")
]


@app.command()
@o.grouped
def start(
    folder: Folder,
    baseline: ArmSource,
    *,
    track: o.TrackName = None,
    table: o.DataFlags,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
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
    rules: dict[str, Any] = {"alpha": alpha, "budget": budget, "max_seeds": max_seeds, "seed": seed}
    with output.working(as_json):
        runtime.start(distributed=False)
        campaign = jb.Campaign(
            folder,
            track,
            baseline,
            model=model,
            epochs=epochs,
            steps=steps,
            data=table._asdict(),
            **rules,
        )
    said = f"{campaign}\nInstructions for an agent: {folder / 'INSTRUCTIONS.md'}"
    print(json.dumps(campaign.to_dict(), indent=1) if as_json else said)


@app.command("try")
def try_(
    folder: Folder,
    idea: ArmSource,
    note: Annotated[str, Option(metavar="TEXT", help="What the idea is.")] = "",
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Then it counts as crashed.")
    ] = None,
    as_json: o.Json = False,
    check: Annotated[bool, Option("--check", help="Exit with status 1 unless it is kept.")] = False,
) -> None:
    """Try one idea against the champion. A second command waits for the first."""
    campaign = jb.Campaign(folder)

    def shown(attempt: "jb.Attempt") -> tuple[str, int]:
        return attempt.to_json() if as_json else str(attempt), check and attempt.status != "kept"

    def expired(attempt: "jb.Attempt") -> None:
        text, code = shown(attempt)
        print(text, file=stdout, flush=True)
        os._exit(code)

    with open(os.dup(1), "w", encoding="utf-8") as stdout, output.working(as_json):
        runtime.start(distributed=False)
        text, code = shown(
            campaign.attempt(idea, note, time_limit=time_limit, on_time_limit=expired)
        )
    print(text)
    sys.exit(int(code))


@app.command()
def status(folder: Folder, as_json: o.Json = False) -> None:
    """Show the champion and the attempts, and bring the campaign's page up to date."""
    campaign = jb.Campaign(folder)
    print(json.dumps(campaign.to_dict(), indent=1) if as_json else campaign)
    if page := campaign.save_page():
        print(f"Page: {page}", file=sys.stderr if as_json else sys.stdout)

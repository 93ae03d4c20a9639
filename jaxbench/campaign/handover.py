"""What a campaign gives back: a champion's source, its total gain and its model."""

import ast
import dataclasses
import warnings
from pathlib import Path

from jaxbench.campaign import events, files, outcomes, sources
from jaxbench.campaign.arms import Arms
from jaxbench.campaign.events import Begin, Start
from jaxbench.campaign.matchup import Matchup
from jaxbench.campaign.training import place_of
from jaxbench.experiment import models
from jaxbench.exports.export import Export
from jaxbench.judge.looks import until_decided
from jaxbench.project import snapshot
from jaxbench.project.snapshot import Snapshot
from jaxbench.report import report, training
from jaxbench.spec.errors import InputError, listing
from jaxbench.storage import ownership
from jaxbench.tuning.settings import Settings


def _of_optimizer(name: str) -> str:
    """An idea file that means what the optimizer's name does."""
    from jaxbench.learners import optimizers

    arm = optimizers.named(name)
    ((knob, axis),) = (arm.space or {}).items()
    space = f'{{"{knob}": jb.log({axis.low!r}, {axis.high!r})}}'
    definitions, function = optimizers.as_source(arm.name or name)
    imports = "import optax\n\nimport jaxbench as jb\n"
    return f"{imports}{definitions}\nidea = jb.Arm({function}, {space})\n"


def _defines(text: bytes, name: str) -> bool:
    stored = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Store) for node in stored)


def editable(folder: Path, event: Start | Begin) -> Snapshot:
    """An arm's files, such that trying them unchanged would try that arm.

    Of an arm that was given as an object, there is only the text of its functions.
    """
    if name := sources.optimizer_in(event):
        return {"idea.py": snapshot.of_bytes(_of_optimizer(name).encode())}
    arm_files = files.shareable(folder, event)
    if not arm_files:
        if not event.source:
            raise InputError(f"{event.name} was given in Python, and has no source of its own.")
        return {"idea.py": snapshot.of_bytes("\n\n".join(event.source.values()).encode())}
    first = next(iter(arm_files))
    text = arm_files[first].read() if isinstance(event, Start) and first in event.source else b""
    if _defines(text, "experiment"):
        arm_files[first] = snapshot.of_bytes(text + b"\nidea = experiment.baseline\n")
    return arm_files


def source(arms: Arms, event: Start | Begin, out: Path | None) -> str:
    """The text of an idea's file, or of the one that a command names. All of them go in `out`."""
    log = arms.log
    arm_files = editable(log.folder, event)
    if out is not None:
        numbers = range(len(log.ledger.entries), -1, -1)
        linked = {
            k for k in arm_files if any((out / up).is_symlink() for up in Path(k).parents[:-1])
        }
        now = {name: snapshot.of_file(out / name) for name in linked if (out / name).is_file()}
        if differing := snapshot.changed({name: arm_files[name] for name in linked}, now):
            said = f"Nothing is written through a link, so {listing(differing, 8)} still differs."
            warnings.warn(said, stacklevel=1)
        within = {name: source for name, source in arm_files.items() if name not in linked}
        files.restore(within, out, (files.contents(log.folder, log.arm(k)) for k in numbers))
        if extra := arms.left_over(event.stored, out):
            said = f"The tree also has {listing(extra, 8)}, which {event.name} lacks."
            warnings.warn(said, stacklevel=1)
    elif len(arm_files) > 1:
        warnings.warn(
            f"It has {len(arm_files)} files: {listing(arm_files, 5)}. "
            "For all of them, give --out FOLDER.",
            stacklevel=1,
        )
    words = str((event.stored.script or {}).get("command", ""))
    shown = [name for name in arm_files if name in words]
    return arm_files[next(iter(shown or arm_files))].read().decode(errors="replace")


def _total_folder(arms: Arms, number: int) -> Path:
    return arms.log.folder / place_of(number) / "total"


def measure_total(arms: Arms, number: int, place: Path | None = None) -> None:
    """Measure a champion against the first baseline, and keep its model, unless that was done."""
    log = arms.log
    folder = _total_folder(arms, number)
    with log.turn(f"total-{number}"), arms.training.watched() as shown:
        start = log.ledger.start
        is_recorded = not number or number in log.ledger.totals
        if is_recorded and (folder / report.FILES[0]).exists():
            return
        seeds = start.pace.total_seeds
        settings = Settings(
            seeds,
            log.ledger.total_root(number),
            margin=start.margin,
            trials=start.trials,
            budget=start.budget,
            keeps_lists=start.format_version < 3,
        )
        pair = [arms.named(0, place), arms.named(number, place)]
        pair[1] = pair[1]._replace(arm=dataclasses.replace(pair[1].arm))  # They may be one.
        with shown.runner(folder) as runner:
            (study,) = until_decided(map(Matchup, shown.grow(runner, pair, settings))).pairs
            models.keep(study.arms[1], runner, settings.seed)
        caveat = "This is a campaign's champion against its first baseline, on fresh seeds."
        call = f"The total gain after attempt {number} of a campaign."
        report.issue(
            training.of_run(study, None, call, (None, None), None, caveat), folder, pages=False
        )
        if not is_recorded:
            gain = outcomes.figures(study)[0]
            log.add(events.Total(gain.gain, gain.ci, gain.seeds, settings.seed, number))


def export(arms: Arms, out: Path, seed: int) -> Export | Path:
    """Write the champion's source, and one of the runs that measured its total gain."""
    number = arms.log.ledger.champion
    ownership.require_empty(out)
    folder = _total_folder(arms, number)
    if not (folder / report.FILES[0]).exists():
        measure_total(arms, number)
    return arms.export(report.load(folder), out, seed)

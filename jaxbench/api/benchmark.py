"""`jb.benchmark`: several arms on several tracks, against the standard baseline."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from jaxbench.experiment.description import ArmsOnTask, Description
from jaxbench.experiment.designs import ArmsByTracks
from jaxbench.experiment.entry_points import entry_point
from jaxbench.experiment.invocation import quoted, written
from jaxbench.experiment.options import Options
from jaxbench.judge.suite import Place
from jaxbench.runners.tasks import as_task, by_name
from jaxbench.spec import catalog
from jaxbench.spec.errors import InputError, unknown
from jaxbench.spec.experiment import Arm, arm_name, require_arm

if TYPE_CHECKING:
    from jaxbench.tracks.track import Track

TRACKS = ("language", "images", "dynamics", "tabular")
MOST_ARMS = 40
MOST_TRACKS = 20


def _listed(what: str, given: object, most: int) -> list[Any]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if not 0 < len(values) <= most:
        raise InputError(f"A benchmark takes from 1 to {most} {what}, not {len(values)}.")
    return values


def _with_baseline(given: Sequence[Arm | str]) -> dict[str, Arm]:
    """The arms by name, with the standard baseline first. It may be among those given, by name."""
    from jaxbench.learners.standard import standard

    arms = {"standard": standard()}
    for place, entry in enumerate(given, start=1):
        if isinstance(entry, str) and entry.lower() in ("standard", "adamw"):
            continue
        arm = standard(entry) if isinstance(entry, str) else require_arm(entry)
        name = arm_name(arm, f"arm {place}")
        if name in arms:
            raise InputError(
                f"Two arms are called {name!r}, with the baseline. Enter each once, or set name=."
            )
        arms[name] = arm
    if len(arms) < 2:
        raise InputError("AdamW is the baseline. Name an arm to set against it, such as muon.")
    return arms


def _at_size(track: object, size: str) -> object:
    from jaxbench.tracks.track import Track

    is_sized = isinstance(track, str) and track in catalog.SIZED_TRACKS
    return Track.named(str(track), size) if is_sized else track


@entry_point
def benchmark(
    arms: Sequence[Arm | str],
    size: str = "small",
    tracks: "Sequence[Track | str] | None" = None,
    *,
    seeds: int | Literal["auto"] = 8,
    **options: Any,
) -> Description:
    """Set arms against `jb.standard()` on several tracks, and give a paper's main table.

    Each arm is tuned on each track by itself, and gets one verdict, corrected for the number of
    arms. A later benchmark in the same `out`, or with `start_from`, trains only its new arms.

    Args:
        arms: Arms, or the names of optimizers. A name stands for `jb.standard(name)`.
        size: Of `language` and `images`: "small" for a CPU, or "medium" or "large" for a GPU.
        tracks: Names or `jb.Track`s; by default `language`, `images`, `dynamics` and `tabular`.
        seeds: The same ones on every track. "auto" adds them until every arm is decided.
        **options: The shared ones.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> track = jb.Track.from_arrays(x, x.sum(axis=1), name="sum", epochs=2)
    >>> (arm,) = jb.benchmark(["lion"], tracks=[track], seeds=2).to_dict()["arms"]
    >>> arm["name"], list(arm["tracks"])
    ('lion', ['sum'])
    """
    if size not in catalog.SIZES:
        raise unknown("size", size, catalog.SIZES)
    entries = _listed("arms", arms, MOST_ARMS)
    named = _with_baseline(entries)
    chosen = list(
        dict.fromkeys(_listed("tracks", TRACKS if tracks is None else tracks, MOST_TRACKS))
    )
    tasks = by_name(as_task(_at_size(track, size), named["standard"]) for track in chosen)
    subject = written(list(map(quoted, entries)))
    if tracks is not None:
        subject += f", tracks={written(list(map(quoted, chosen)))}"
    return Description(
        function="benchmark",
        cells=[ArmsOnTask(task, named) for task in tasks.values()],
        design=ArmsByTracks(list(map(Place, tasks)), size),
        options=Options.of(seeds=seeds, **options),
        subject=subject,
        shown={"size": size},
    )

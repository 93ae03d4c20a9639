"""Choosing how a run is kept apart on this machine: the best way that works here."""

import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple

from jaxbench.project.reach import ScriptReach
from jaxbench.scripts import confine, view
from jaxbench.scripts.view import View
from jaxbench.spec.errors import MachineError, listing, unknown

WAYS = ("overlay", "landlock", "copy")
"""From the best to the plainest. `JAXBENCH_ISOLATION` names the first that may be tried."""


class Visible(NamedTuple):
    """What an arm's runs may see, by real paths.

    Attributes:
        hidden: What they must not see: later sources, and each other's folders.
        sources: Where the files of their snapshot belong.
        read_only: What the user vouches that they do not write to.
        command: Tells one command from the next, since a plan holds only for one.
    """

    reach: ScriptReach
    hidden: frozenset[Path]
    sources: frozenset[Path]
    read_only: tuple[Path, ...]
    command: str


def ways() -> tuple[str, ...]:
    """The ways that may be tried here, in order."""
    first = os.environ.get("JAXBENCH_ISOLATION") or WAYS[0]
    if first not in WAYS:
        raise unknown("JAXBENCH_ISOLATION", first, WAYS)
    return WAYS[WAYS.index(first) :] if sys.platform == "linux" else WAYS[-1:]


@functools.lru_cache(maxsize=16)
def by_overlays(bounds: Visible) -> View:
    """The plan with overlays."""
    return view.by_overlays(bounds.reach, bounds.hidden, view.mount_points())


@functools.lru_cache(maxsize=16)
def by_copies(bounds: Visible) -> tuple[View, list[Path]]:
    """The plan with copies, and the paths to which Landlock must then deny writes.

    It raises if something is too large to copy, and nothing would keep the runs from changing it.
    """
    reach = bounds.reach
    plan = view.by_copies(reach, bounds.hidden, bounds.sources, bounds.read_only)
    exposed = view.unprotected(plan, bounds.read_only)
    is_bypassed = reach.is_bypassed and reach.origin not in bounds.read_only
    if not (exposed or is_bypassed):
        return plan, []
    if "landlock" in ways() and confine.can_deny_writes():
        return plan, [reach.origin, *reach.outside]
    if not exposed:
        raise MachineError(
            "The script finds the project from the home folder, and this machine cannot keep it "
            "from writing there. Use relative paths, or if it only reads, pass --read-only . "
            "(read_only=)."
        )
    names = sorted(os.path.relpath(path, reach.origin) for path in exposed)
    raise MachineError(
        f"This machine cannot keep the runs from writing to {listing(names, 5)}, and that is too "
        f"much to copy for each run. If the script only reads it, pass --read-only {names[0]} "
        "(read_only=), or name a folder that holds it all."
    )

"""What a user writes to have their own training judged: its arms, and where they run."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbench.project.reach import ScriptInputs
from jaxbench.project.snapshot import Snapshot
from jaxbench.project.sources import Paths
from jaxbench.spec import knobs, secrets
from jaxbench.spec.errors import InputError, encodable, require_count, unknown
from jaxbench.spec.space import GivenSpace, as_space, is_number


def require_timeout(timeout: object) -> None:
    """Insist on None or a positive number of seconds."""
    if timeout is not None and not (is_number(timeout) and 0 < timeout < 1e9):
        raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}.")


@dataclasses.dataclass(frozen=True, eq=False)
class Script:
    """An arm that is a command or a Python function. Each run is a new process, in its own folder.

    Attributes:
        command: A command line, or a list of its words, with `{seed}` and each `{knob}` where their
            values belong. `{dir}` is an empty folder and `{port}` a free port. No shell runs it.
            Or a function that takes these by name, and returns a dict of scores.
        space: As in `jb.Arm`. With none, each seed is one run.
        name: Shown in reports.
        replace: Text to find in the sources, and what each run's own copy has in its place, such
            as `{"seed = 42": "seed = {seed}"}`.
        retune: If given, only these lists are tuned on every seed, and the others once.
        unseeded: Says that the script draws its own seed, so that it needs no `{seed}`.
        timeout: The seconds after which a run has failed, in place of the experiment's.
        sources: The files, folders or patterns to snapshot, in place of the experiment's.

    >>> adam = jb.Script("python train.py --lr {lr} --seed {seed}", {"lr": jb.log(1e-4, 1e-2)})
    """

    command: str | Sequence[str] | knobs.UserFunction
    space: GivenSpace | None = None
    _: dataclasses.KW_ONLY
    name: str | None = None
    replace: Mapping[str, str] | None = None
    retune: Sequence[str] = ()
    unseeded: bool = False
    timeout: float | None = None
    sources: Paths = None

    def __post_init__(self) -> None:
        if not (callable(self.command) or self.words):
            raise InputError("A Script needs a command, such as 'python train.py', or a function.")
        require_timeout(self.timeout)
        edits = {} if self.replace is None else self.replace
        is_valid = (
            isinstance(edits, Mapping)
            and "" not in edits
            and all(isinstance(text, str) for text in [*edits, *edits.values()])
        )
        if not is_valid:
            raise InputError(
                "replace must be a dict of texts, such as {'seed = 42': 'seed = {seed}'}."
            )
        space = as_space(self.space) if self.space else {}
        taken = sorted(space.keys() & {"seed", "dir", "port"})
        if taken:
            raise InputError(
                f"{{{taken[0]}}} is filled in by jaxbench. Call the knob something else."
            )
        for name, axis in space.items():
            pinned = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else None
            if isinstance(pinned, str) and secrets.is_secret(name, pinned):
                raise InputError(
                    f"The knob {name} looks like a secret, and reports list every knob. Put it in "
                    "the command or in the environment, or call it something else."
                )
        retune = (self.retune,) if isinstance(self.retune, str) else tuple(self.retune)
        for name in set(retune) - space.keys():
            raise unknown("axis to retune", name, space)
        called = self.name or knobs.name_of(self.command, "") or None
        vars(self).update(
            space=space, retune=retune, replace=dict(edits), name=called and encodable(called)
        )

    @property
    def secrets(self) -> list[tuple[str, str]]:
        """The variable and the value of each secret in the command and in the replacements."""
        edits = secrets.values_in(list((self.replace or {}).values()), holds_commands=True)
        return [*secrets.values_in(self.words), *edits]

    @property
    def words(self) -> list[str]:
        """The command, split as a shell would split it. A function has none."""
        if not isinstance(self.command, str):
            return list(map(str, self.command)) if isinstance(self.command, Sequence) else []
        try:
            return shlex.split(self.command.replace("\\\n", " "))
        except ValueError as error:
            raise InputError(f"The command cannot be split into words: {error}.") from None


class Frozen(NamedTuple):
    """A script's sources at one moment, and what it could read beside them.

    Attributes:
        later: The sources that its folder has gained since, and that its runs must not see.
        aliases: Other folders by which the command may mean that folder.
        unseen: The folders of other runs, which its own must not see either.
    """

    snapshot: Snapshot
    later: frozenset[str]
    inputs: ScriptInputs
    aliases: Sequence[Path]
    unseen: Sequence[Path]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FrozenScript(Script):
    """A script that brings a snapshot of its own, in place of one of the current folder."""

    frozen: Frozen


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class KeptScript(Script):
    """An earlier experiment's baseline, whose sources and saved runs lie in that one's folder."""

    kept_in: Path


@dataclasses.dataclass(frozen=True)
class Local:
    """Runs scripts on this machine.

    Attributes:
        workers: How many run at once; by default one for each entry of `gpus`, or else one.
        gpus: Each worker gets one entry, in turn, as its `CUDA_VISIBLE_DEVICES`. An entry is a
            GPU's number, or several for a run that needs them, such as `(0, 1)` or `"0+1"`. If that
            variable is set already, they must be among its GPUs, or count those from 0.

    >>> jb.Local(gpus=[(0, 1), (2, 3)]).workers
    2
    """

    workers: int | None = None
    gpus: Sequence[int | str | Sequence[int | str]] = ()

    def __post_init__(self) -> None:
        given = self.gpus.split(",") if isinstance(self.gpus, str) else self.gpus or ()
        if not isinstance(given, Sequence):
            raise InputError(f"gpus must be a list, such as [0, 1], not {given!r}.")
        entries = [
            entry if isinstance(entry, list | tuple) else str(entry).split("+") for entry in given
        ]
        gpus = tuple(",".join(str(gpu).strip() for gpu in entry) for entry in entries)
        if any("" in entry.split(",") for entry in gpus):
            raise InputError(
                f"gpus has an empty entry in {self.gpus!r}. Write such as 0,1 or 0+1,2+3."
            )
        workers = self.workers
        if workers is None:
            workers = len(gpus) or 1
        require_count("workers", workers, most=1_024)
        vars(self).update(workers=workers, gpus=gpus)

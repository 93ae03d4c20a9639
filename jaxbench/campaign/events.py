"""The lines of a campaign's ledger. Those of earlier formats lack fields that have defaults."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import msgspec

from jaxbench.campaign.pace import PACES, Pace
from jaxbench.judge.evidence import Finding
from jaxbench.report.serial import JsonView
from jaxbench.spec.runner import Identity, TrackFacts

FORMAT_VERSION = 3

Status: TypeAlias = Literal["kept", "discarded", "unproven", "invalid", "crashed"]
Action: TypeAlias = Literal[
    "build_on_it", "try_another", "strengthen_it", "fix_it", "speed_it_up", "retry"
]
Interval: TypeAlias = tuple[float | None, float | None]

ACTIONS: Mapping[Status, Action] = {
    "kept": "build_on_it",
    "discarded": "try_another",
    "unproven": "strengthen_it",
    "invalid": "fix_it",
    "crashed": "fix_it",
}


class Event(msgspec.Struct, frozen=True, tag_field="event", tag=str.lower):
    """One line of the ledger."""


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    """What it takes to build an arm again, besides the text of its Python files.

    Attributes:
        files: For each of its other files, the name of a copy in the campaign's `files/`.
        cwd: Of an idea file, the current folder if that lay within the file's own.
        tree: Of a script, its working tree, as a path from the campaign's folder.
        script: The fields of its `jb.Script`, unless that is a function. Its secrets are masked.
        place: The absolute path of its working tree, or of an idea file's folder.
        private: The files there that an idea file reads, and that are too private to copy.
    """

    files: Mapping[str, str] = {}
    cwd: str | None = None
    tree: str | None = None
    script: JsonView | None = None
    place: str | None = None
    private: Sequence[str] = ()


class TreeRules(msgspec.Struct, frozen=True):
    """How a working tree is run and scored.

    Attributes:
        objective: The fields of its `jb.Objective`.
        timeout: The seconds after which a run has failed.
        protect: The patterns of the files that no attempt may change.
        protected: The SHA-256 of each file that they matched.
        read_only: What the user vouches that the runs never write to.
    """

    objective: JsonView
    epochs: int | None
    timeout: float | None
    protect: Sequence[str]
    protected: Mapping[str, str]
    read_only: Sequence[str] = ()


class Start(Event, frozen=True):
    """The rules, which never change, and the first baseline. It counts as attempt 0.

    `flags` let the command line build the track again.
    """

    format_version: int
    time: str
    alpha: float
    seed: int
    max_seeds: int
    budget: str
    flops: float
    track: TrackFacts
    name: str
    identity: Identity
    source: Mapping[str, str]
    flags: Mapping[str, object] | None
    stored: Stored = Stored()
    margin: float = 0.01
    trials: int | None = None
    max_cost: float | None = None
    tree: TreeRules | None = None
    accept: Sequence[str] = ()

    @property
    def kind(self) -> str:
        """The key of the campaign's pace, of its instructions and of how its arms are kept."""
        return "tree" if self.tree else "engine"

    @property
    def pace(self) -> Pace:
        """How freely it spends runs."""
        return PACES[self.kind]

    @property
    def limits(self) -> TreeRules:
        """What its runs and attempts are held to. In the engine, that is nothing."""
        return self.tree or TreeRules({}, None, None, (), {})


class Upgrade(Event, frozen=True):
    """The later lines have this format, which keeps an older release from adding to them."""

    format_version: int


class Begin(Event, frozen=True):
    """An idea is about to be tried. It has no identity if it could not be traced.

    `again` is the earlier attempt whose idea this is, and `data` a stamp of a tree's data.
    """

    time: str
    name: str
    note: str
    identity: Identity | None
    source: Mapping[str, str]
    attempt: int | None = None
    stored: Stored = Stored()
    no_worse: float | None = None
    again: int | None = None
    data: str | None = None
    accept: Sequence[str] = ()


class Confirm(Event, frozen=True):
    """It passed the screen, and this share of alpha and this root seed are now spent.

    `against` holds the attempts of the champions that it meets, the present one first.
    """

    alpha: float
    seed: int
    attempt: int | None = None
    against: Sequence[int] = ()


class Figures(msgspec.Struct, frozen=True):
    """What one stage measured. Gains are shares of the champion's score."""

    seeds: int
    gain: float | None
    ci: Interval
    score: float | None
    champion_score: float | None


class End(Event, frozen=True):
    """What came of it. The figures are its confirmation's, or else its screen's.

    Attributes:
        spread: The standard deviation of the gain over seeds.
        negligible: The campaign's margin, as a gain.
        against: The attempt of the champion that it met.
        beats_all: Whether a kept idea beat every unbeaten champion, and so got its share back.
        cost: Of a run, as a multiple of the first baseline's.
        changed: The files in which it differs from that champion.
        refunded: Whether the machine cut its confirmation short, so that its share was given back.
    """

    status: Status
    next_action: Action
    gain: float | None = None
    ci: Interval = (None, None)
    spread: float | None = None
    p_value: float | None = None
    seeds: int = 0
    score: float | None = None
    champion_score: float | None = None
    findings: Sequence[Finding] = ()
    error: str | None = None
    runs: int = 0
    seconds: float = 0.0
    report: str | None = None
    attempt: int | None = None
    against: int | None = None
    reason: str = ""
    screen: Figures | None = None
    beats_all: bool = True
    near_miss: bool = False
    negligible: float = 0.0
    cost: float | None = None
    changed: Sequence[str] = ()
    refunded: bool = False


class Total(Event, frozen=True):
    """The champion of an attempt against the first baseline, on seeds that chose nothing."""

    gain: float | None
    ci: Interval
    seeds: int
    seed: int
    attempt: int | None = None


AnyEvent: TypeAlias = Start | Upgrade | Begin | Confirm | End | Total


def ended(status: Status, reason: str, **fields: Any) -> End:
    """An end whose next action is the usual one for its status, unless another is given."""
    return End(status, **{"next_action": ACTIONS[status], "reason": reason, **fields})

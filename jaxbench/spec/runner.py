"""The interface between an experiment and whatever trains it. Nothing here knows of JAX.

A `Task` is an immutable description of what the arms are trained on. It opens a `Runner`, which
holds the live resources and trains. The abstract methods are all that a new runner must write.
"""

import abc
import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from jaxbench.spec import events
from jaxbench.spec.budget import Budget
from jaxbench.spec.errors import InputError
from jaxbench.spec.runs import AnyArm, Jobs, Runs
from jaxbench.spec.seeds import Seed
from jaxbench.spec.space import Config, Space, with_floats


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a runner trains on, how it scores a run, and on what machine.

    Attributes:
        budget: The steps of a run, if the runner knows them.
        selected_by: The name of the score that tuning goes by, if it is not simply the metric's
            value on validation data.
        one_score: Whether the validation score and the test score are one and the same.
        take: Which of a script's printed scores the user has said is to count, if they have.
        warnings: What the runner has found doubtful so far: a message for each finding's code.
        faults: Likewise, what it has found that withholds the verdict.
    """

    track: str
    metric: str
    higher_is_better: bool
    ideal: float | None
    epochs: int | None
    budget: Budget | None
    notes: Sequence[str] = ()
    precision: str | None = None
    layout: str | None = None
    environment: Mapping[str, str | int] = dataclasses.field(default_factory=dict)
    selected_by: str | None = None
    one_score: bool = False
    take: str | None = None
    warnings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    faults: Mapping[str, str] = dataclasses.field(default_factory=dict)


class ArmDescription(NamedTuple):
    """An arm's model and its cost, at one configuration. What the runner cannot know is None.

    Attributes:
        step_flops: The arithmetic of an average training step.
        takers: For each knob, which of the arm's functions receive it.
        extra_runs: How many runs the runner has made of its own accord, to check the arm.
        fixed: The settings that no knob varies, such as its functions' defaults, as text.
    """

    model: str
    parameters: int | None
    step_flops: int | None
    budget: Budget | None
    takers: Mapping[str, Sequence[str]]
    extra_runs: int = 0
    fixed: Mapping[str, str] = {}

    @property
    def steps(self) -> int | None:
        """The length of one run."""
        return self.budget.steps if self.budget else None


class Estimate(NamedTuple):
    """What an arm's runs cost.

    Attributes:
        starting_seconds: Spent once, on compiling.
        run_seconds: What each run adds, with the device kept busy.
        run_bytes: What an output folder keeps of each run.
        weight_bytes: What it also keeps of each chosen run.
        shared_bytes: What it keeps once for all of them.
    """

    starting_seconds: float
    run_seconds: float
    memory: int
    run_bytes: float
    weight_bytes: int
    shared_bytes: int


class Identity(msgspec.Struct, frozen=True):
    """What tells an arm from another.

    Attributes:
        computation: A hash of its space and its traced programs. Its name plays no part.
        software: What traced them. Other software gives another hash.
        outline: What can be compared even then.
    """

    computation: str
    software: str
    outline: str


class TrackFacts(msgspec.Struct, frozen=True):
    """A track's name, settings and shapes, and sums over its data, weighted by row and by cell."""

    name: str
    metric: str
    higher_is_better: bool
    outline: str
    sums: Sequence[float]
    notes: Sequence[str]
    column_sums: Sequence[float] = ()


class ScriptOptions(NamedTuple):
    """The arguments of `jb.run` that only scripts take."""

    executor: object = None
    timeout: float | None = None
    sources: Any = None
    from_snapshot: bool = False
    if_changed: str = "stop"
    read_only: Any = None


class RunnerOptions(NamedTuple):
    """How a runner is opened.

    Attributes:
        root: The experiment's root seed.
        folder: Where finished runs are saved, and looked for before they are trained.
        listener: Receives the progress events.
        precision: Of the matrix products in training.
        points: How many points each learning curve has.
        run_flops: About how much work one run is, if that is known.
        siblings: Open runners of the same suite, whose data this one may share.
        home: The suite's own folder, of which `folder` is one cell's.
    """

    root: int = 0
    folder: Path | None = None
    listener: events.Listener = events.ignore
    precision: str | None = None
    points: int | None = None
    run_flops: float | None = None
    siblings: Sequence["Runner"] = ()
    home: Path | None = None
    of_scripts: ScriptOptions = ScriptOptions()


class Runner(abc.ABC):
    """Trains the runs of one task. Use it as a context manager.

    Attributes:
        resumed: How many runs were read from the folder, and so not trained.
        separate_runs: Whether each run is a process of its own. Such a run is costly and fails by
            itself, and `train` may then be called from a thread for each arm.
    """

    task: "Task"
    setup: Setup
    resumed: int = 0
    separate_runs: bool = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Release whatever the runner holds."""

    @abc.abstractmethod
    def train(self, stage: str, requests: Sequence[Jobs], keep_weights: bool = False) -> list[Runs]:
        """Train each request's jobs, and return their runs in the same order."""

    @abc.abstractmethod
    def describe(self, arm: AnyArm, config: Config | None = None) -> ArmDescription:
        """The arm at `config`, or at the middle of its space. It raises if that cannot train."""

    @abc.abstractmethod
    def identify(self, arm: AnyArm) -> Identity:
        """An identity that is the same for two arms only if they compute the same."""

    def estimate(self, arm: AnyArm) -> Estimate | None:
        """The arm's cost, if that can be found cheaply."""
        return None

    def trains_on_validation(self, arm: AnyArm) -> bool:
        """Whether the arm is known to fit its weights to the validation rows."""
        return False

    def first_commands(self, arm: AnyArm) -> list[str]:
        """What the runner would start first for this arm, if it starts anything."""
        return []

    def keep_model(self, name: str, arm: AnyArm, runs: Sequence[tuple[Seed, Config, str]]) -> None:
        """Keep in the folder all that an export of these runs needs, besides their weights."""

    def keep_weights_of(self, ids: Collection[str]) -> None:
        """Of the runs whose weights have been saved since the last call, keep only these runs'."""

    def equalise(self, flops: float) -> None:
        """From now on, give every run as many steps as this many FLOPs pay for."""
        raise InputError(f'The FLOPs of {self.setup.track} are unknown. Use budget="steps".')

    def expect_references(self, arms: Sequence[AnyArm]) -> None:
        """Say that `references` will be asked for, so that they can be fitted during training."""

    def references(self, arms: Sequence[AnyArm], seeds: Sequence[Seed]) -> list[dict[str, float]]:
        """For each seed, the test scores of simple predictors that these arms should beat."""
        return [{} for _ in seeds]


class Task(abc.ABC):
    """What arms are trained on: a `jb.Track` in the JAX engine, or whatever takes its place."""

    name: str
    epochs: int | None

    @abc.abstractmethod
    def runner(self, options: RunnerOptions) -> Runner:
        """Open a runner for this task."""

    @abc.abstractmethod
    def space(self, arm: Any) -> Space:
        """The space that `arm` is tuned over. It raises if this task cannot train such an arm."""

    @abc.abstractmethod
    def facts(self) -> TrackFacts:
        """What a campaign records, so that it can refuse a task that has changed."""

    @abc.abstractmethod
    def changed(
        self, model: object = None, epochs: int | None = None, steps: int | None = None
    ) -> "Task":
        """This task with another default model or length. None keeps its own."""

    def with_values(self, arm: AnyArm, values: Mapping[str, Any]) -> AnyArm:
        """The arm with each of these knobs held at one value. A knob of floats stays one."""
        space: dict[str, Any] = dict(self.space(arm))
        for name, value in values.items():
            axis = space.get(name, ())
            space[name] = with_floats([value, *(axis if isinstance(axis, tuple) else [0.0])])[:1]
        retune = [name for name in arm.retune if name not in values]
        return dataclasses.replace(arm, space=space, retune=retune)

    def sources(self, arm: AnyArm) -> Mapping[str, str]:
        """The source text of the arm's parts, by name, where it is known."""
        return {}

    def standard_for(self, baseline: AnyArm, idea: AnyArm) -> AnyArm | None:
        """The standard baseline, if the idea is an optimizer and is set against another."""
        return None

    def require_direction(self) -> None:
        """Raise unless it is known which way the metric is better."""

    def require_folder(self, out: Path) -> None:
        """Raise unless `out` can serve as the output folder. Nothing has been written yet."""

    def require_knobs(self, arm: AnyArm, names: Collection[str]) -> None:
        """Raise unless the arm can be trained with exactly these knobs."""

    def require_width(self, arm: AnyArm) -> None:
        """Raise unless a knob called `width` would reach the arm's model."""

    def sealed(self, seed: Seed) -> "tuple[Task, Task, int] | None":
        """On finite data: a task that never sees some rows, one tested on them, and their count."""
        return None

    def full_precision(self) -> contextlib.AbstractContextManager[object]:
        """The context in which an idea's math check runs."""
        return contextlib.nullcontext()

    def keeping_settings(self) -> contextlib.AbstractContextManager[list[str]]:
        """A context that undoes changes to the process's settings, and then lists those among
        them that bear on results."""
        return contextlib.nullcontext([])

    def release_memory(self) -> None:
        """Forget what earlier arms left behind. A campaign calls this before each attempt."""

    @property
    def is_primary(self) -> bool:
        """Whether this process writes the report. Of a distributed job's, only the first does."""
        return True

"""What a user writes: arms, and the experiment that compares two of them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from jaxbench.spec import catalog, knobs
from jaxbench.spec import model as models
from jaxbench.spec.errors import InputError, require_count, require_fraction, unknown
from jaxbench.spec.knobs import UserFunction
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.runner import Task
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.space import Axis, GivenSpace, as_space, log, ranges

L = TypeVar("L")

STEP_NAMES = ("steps", "num_steps", "total_steps")
"""An optimizer function's parameter by any of these names gets the length of training."""

_FUNCTIONS = {
    "penalty": (("params",), "scalar", ("activations",)),
    "loss": (("outputs", "y"), "scalar", ()),
    "augment": (("key", "x", "y"), "(x, y)", ("outputs",)),
    "init": (("key", "params"), "params", ()),
}
"""An arm's optional functions: what each is given, what it returns, and what it may ask for."""


def _require_function(role: str, function: object, given: Sequence[str], result: str) -> None:
    form = f"{role} must be a function ({', '.join(given)}, ...) -> {result}"
    if not callable(function):
        raise InputError(f"{form}, not a {type(function).__name__}.")
    parameters = knobs.parameters_of(function)
    open_ended = any(
        parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values()
    )
    if len(parameters) < len(given) and not open_ended:
        raise InputError(f"{form}, but it takes only ({', '.join(parameters)}).")


class Check(NamedTuple):
    """The result of an idea's own check: whether it held, what it claims, and the figures.

    >>> bool(jb.Check(3e-7 < 1e-5, "The step matches its closed form.", {"error": 3e-7}))
    True
    """

    passed: bool | np.bool_
    claim: str = ""
    observed: Mapping[str, object] | None = None

    def __bool__(self) -> bool:
        return bool(self.passed)


@runtime_checkable
class TrackLike(Protocol):
    """What an experiment needs to know of a `jb.Track`."""

    @property
    def model(self) -> ModelSpec: ...
    @property
    def epochs(self) -> int: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Arm:
    """One method, and the hyperparameters to tune it over.

    Attributes:
        optimizer: A function from hyperparameters to an optax transform or a `jb.Learner`. If it
            has a parameter `steps` or `key`, that gets the length of training or a random key.
        space: For each hyperparameter, a `jb.log` or `jb.linear` axis or a list, which every
            seed tunes again. The step size is the knob called `lr`, `learning_rate` or the like,
            or else the first `jb.log` axis. Several listed step sizes are a starting range. If the
            space is left out, the optimizer's first parameter starts on `jb.log(1e-3, 1e-2)`.
        model: A name, a flax linen module, an NNX or Equinox constructor, an `(init, apply)` pair,
            or a function of hyperparameters that returns a module or a pair. If it has a parameter
            `inputs` or `outputs`, that gets the size of the data's or the output's last axis.
        penalty: `(params, ...) -> scalar`, added to the training loss. It may take `activations`.
        retune: If given, only these lists are tuned on every seed, and the others once.
        name: Shown in reports.
        loss: `(outputs, y, ...) -> scalar`, trained on in place of the track's, which still scores.
            Like a track's, it may take `key`, or `model` and `x`.
        augment: `(key, x, y, ...) -> (x, y)`, applied to training batches. It may take `outputs`.
        init: `(key, params, ...) -> params`, or `jb.Weights`: where training starts.
        average: The decay of a moving average of the weights, at which the arm is scored, or the
            name of a knob that holds it. The average has Adam's bias correction.
        batch_size: In place of the track's, at the same number of examples; or a knob's name.
        frozen: Part of the model's params, matched by path; or `jb.Weights`, to fix state too. They
            are held once for all runs, and never trained. The optimizer sees None in their places.
        accumulate: Each batch goes through the model in this many slices, to save memory. Steps
            and schedules are unchanged.
        keep: "last", or "best" to score a run at the best validation point of its curve.

    Hyperparameters reach each of these functions by name.

    >>> def jitter(key, x, y, size):
    ...     return x + size * jax.random.normal(key, x.shape), y
    >>> arm = jb.Arm(optax.adam, {"size": jb.log(0.01, 0.1)}, augment=jitter, average=0.99)
    """

    optimizer: UserFunction
    space: GivenSpace | None = None
    _: dataclasses.KW_ONLY
    model: ModelSpec = None
    penalty: UserFunction | None = None
    retune: Sequence[str] = ()
    name: str | None = None
    loss: UserFunction | None = None
    augment: UserFunction | None = None
    init: UserFunction | None = None
    average: float | str | None = None
    batch_size: int | str | None = None
    frozen: Any = dataclasses.field(default=None, repr=False)
    accumulate: int = 1
    keep: str = "last"

    def __post_init__(self) -> None:
        if not callable(self.optimizer):
            built = hasattr(self.optimizer, "init")
            raise InputError(
                f"Arm got {'a built optimizer' if built else repr(self.optimizer)} where a "
                "function belongs, so nothing could be tuned. Write jb.Arm(optax.adam), or "
                "jb.Arm(lambda lr: optax.chain(..., optax.adam(lr)))."
            )
        for role, (given, result, _) in _FUNCTIONS.items():
            if (function := getattr(self, role)) is not None:
                _require_function(role, function, given, result)
        if not isinstance(self.average, str | None):
            require_fraction("average", self.average, zero=True)
        if not isinstance(self.batch_size, str | None):
            require_count("batch_size", self.batch_size)
        require_count("accumulate", self.accumulate)
        if self.keep not in ("last", "best"):
            raise unknown("keep", self.keep, ("last", "best"))
        if self.model is not None:
            models.factory(self.model)
        if self.space is not None:
            object.__setattr__(self, "space", as_space(self.space))
        retune = (self.retune,) if isinstance(self.retune, str) else tuple(self.retune)
        object.__setattr__(self, "retune", retune)

    def wrapped(self, learner: L) -> L:
        """The learner that is trained. A subclass may wrap it in an adapter of its own."""
        return learner


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """A baseline and an idea on one track.

    Attributes:
        track: A name or a `jb.Track`; or for `jb.Script` arms, a `jb.Objective`.
        baseline: The arm to beat; by default `jb.standard()`, on the idea's model.
        idea: The arm on trial.
        model: The model of arms that bring none, in place of the track's.
        epochs: The length of training, in place of the track's.
        math_check: `() -> jb.Check`, run before training. If it fails, the verdict is withheld.
        mechanism_check: `(idea, baseline) -> jb.Check`, given each arm's probes from its chosen
            runs, as arrays `[seed, step, ...]`, or `[seed, ...]` for those from `finish`.
        name: Shown in reports.
        steps: The length of training, in place of `epochs`.

    >>> experiment = jb.Experiment("tabular", idea=jb.standard("lion"), epochs=10)
    """

    track: Any
    baseline: AnyArm = None
    idea: AnyArm = None
    _: dataclasses.KW_ONLY
    model: ModelSpec = None
    epochs: int | None = None
    math_check: Callable[[], Check | bool] | None = None
    mechanism_check: (
        Callable[[Mapping[str, np.ndarray], Mapping[str, np.ndarray]], Check | bool] | None
    ) = None
    name: str | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        is_other_task = isinstance(self.track, Task) or models.comes_from(
            "jaxbench.scripts", self.track
        )
        track = None if is_other_task else require_track(self.track)
        require_length(self.epochs, self.steps)
        if self.idea is None or (self.baseline is None and not track):
            lacking = "an idea, given as idea=" if self.idea is None else "a baseline script"
            raise InputError(f"The experiment needs {lacking}.")
        if self.baseline is None and track:
            standard = catalog.resolve("baseline", "standard", catalog.BASELINES)
            model = track.model if self.model is None else self.model
            object.__setattr__(self, "baseline", standard(require_arm(self.idea), model))
        for arm in (self.baseline, self.idea):
            if track:  # Another kind of task checks its arms when it is asked for their spaces.
                search_space(require_arm(arm), track.model if self.model is None else self.model)
        for name in ("math_check", "mechanism_check"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise InputError(f"{name} must be a function that returns jb.Check; don't call it.")


def require_length(epochs: int | None, steps: int | None) -> None:
    """Insist on at most one length of training."""
    for name, count in {"epochs": epochs, "steps": steps}.items():
        if count is not None:
            require_count(name, count)
    if epochs and steps:
        raise InputError("Give epochs or steps, not both.")


def require_arm(arm: object) -> Arm:
    """Insist on an `Arm`."""
    if not isinstance(arm, Arm):
        raise InputError(
            f"Expected a jb.Arm, not a {type(arm).__name__}. Write jb.Arm(optax.adam). A "
            "jb.Script needs a jb.Objective in place of the track."
        )
    return arm


def require_track(track: object) -> TrackLike:
    """Insist on a track, or the name of a built-in one."""
    if isinstance(track, str):
        track = catalog.resolve("track", track, catalog.TRACKS)
    if not isinstance(track, TrackLike):
        raise InputError(
            f"track must be a name or a jb.Track, not {type(track).__name__}. "
            "For your own data use jb.Track.from_arrays or jb.Track.from_table."
        )
    return track


def model_of(arm: Arm, default: ModelSpec) -> ModelSpec:
    """The model that `arm` trains on a track whose model is `default`."""
    return default if arm.model is None else arm.model


def told_apart(baseline: str, idea: str) -> tuple[str, str]:
    """Two arms' names, with their roles added if they are the same."""
    return (f"{baseline} (baseline)", f"{idea} (idea)") if baseline == idea else (baseline, idea)


def named_arms(experiment: object) -> dict[str, AnyArm]:
    """The baseline and the idea by name. It raises for anything but an `Experiment`."""
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"Expected a jb.Experiment(track, baseline, idea), not a {type(experiment).__name__}."
        )
    baseline_name, idea_name = told_apart(
        arm_name(experiment.baseline, "baseline"), arm_name(experiment.idea, "idea")
    )
    return {baseline_name: experiment.baseline, idea_name: experiment.idea}


def arm_name(arm: AnyArm, fallback: str) -> str:
    """The arm's own name, or else those of its parts, such as "adam + Residual"."""
    if not isinstance(arm, Arm):
        return str(getattr(arm, "name", None) or fallback)
    parts = [knobs.name_of(arm.optimizer, fallback)]
    if arm.model is not None:
        parts.append(models.name_of(arm.model))
    for role in _FUNCTIONS:
        if function := getattr(arm, role):
            parts.append(knobs.name_of(function, role))
    if arm.average is not None:
        parts.append("average")
    if arm.batch_size is not None:
        parts.append("batch size" if isinstance(arm.batch_size, str) else f"batch {arm.batch_size}")
    if arm.frozen is not None:
        parts.append("frozen")
    if arm.keep == "best":
        parts.append("keep best")
    return str(arm.name or " + ".join(parts))


def receivers(arm: Arm, model: ModelSpec) -> list[knobs.Receiver]:
    """The arm's optimizer, its model, and whichever other parts it has that take knobs."""
    make = models.factory(model_of(arm, model))
    takers = [
        knobs.Receiver.of("optimizer", arm.optimizer, (*STEP_NAMES, "key")),
        knobs.Receiver.of("model", make, ("inputs", "outputs", "key")),
    ]
    for role, (given, _, offered) in _FUNCTIONS.items():
        if function := getattr(arm, role):
            plain = knobs.Receiver.of(role, function, offered, skip=len(given))
            takers.append(knobs.score_receiver(role, function) if role == "loss" else plain)
    for role in ("average", "batch_size"):
        knob = getattr(arm, role)
        if isinstance(knob, str):
            takers.append(knobs.Receiver.naming(role, knob))
    return takers


def search_space(arm: Arm, model: ModelSpec) -> dict[str, Axis]:
    """The arm's space, with the default step-size axis where one is needed."""
    functions = receivers(arm, model)
    space = dict(arm.space or {})
    first = next(iter(functions[0].tunable), None)
    if first and first not in space and (not space or first in functions[0].required):
        space = {first: log(1e-3, 1e-2), **space}
    knobs.route(functions, space)
    if isinstance(arm.batch_size, str) and arm.batch_size in ranges(space):
        raise InputError(
            f"{arm.batch_size!r} is the batch size, and each one needs its own program. "
            "List its values, such as [16, 64, 256]."
        )
    if isinstance(arm.average, str):
        axis = space[arm.average]
        for value in axis if isinstance(axis, tuple) else axis.bounds:
            require_fraction(f"Each end or value of {arm.average!r}, a decay,", value, zero=True)
    for name in arm.retune:
        if name not in space:
            raise unknown("axis to retune", name, space)
    return space


def retuned_axes(arm: AnyArm, space: Mapping[str, Axis]) -> tuple[str, ...]:
    """The axes that every seed tunes again: the ranges, and all lists or the named ones."""
    lists = [name for name, axis in space.items() if isinstance(axis, tuple) and axis[1:]]
    return (*ranges(space), *(name for name in lists if name in arm.retune or not arm.retune))

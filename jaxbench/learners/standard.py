"""`jb.standard`: the recipe that a careful practitioner would train with, round any optimizer."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxbench.learners import optimizers
from jaxbench.learners.muon import matrices_only
from jaxbench.models.base import Tree
from jaxbench.spec import experiment, knobs
from jaxbench.spec.counters import Array
from jaxbench.spec.errors import InputError, mistake
from jaxbench.spec.experiment import Arm
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.space import Axis, Space, as_space, log

WARM_UP = 0.05
"""The share of the steps over which the step size rises."""

_DECAY = log(1e-2, 1.0)
_OWN = ("learning_rate", "weight_decay", "steps")


def _warm_up_steps(steps: int) -> int:
    return max(1, round(WARM_UP * steps))


def schedule(peak: float, steps: int) -> optax.Schedule:
    """A linear rise to `peak`, and then half a cosine down to zero. No step has a size of zero."""
    rising = _warm_up_steps(steps)

    def step_size(count: Array) -> jax.Array:
        progress = jnp.clip((count + 1 - rising) / (steps + 1 - rising), 0, 1)
        return peak * jnp.minimum((count + 1) / rising, 1) * (1 + jnp.cos(jnp.pi * progress)) / 2

    return step_size


def _decayed(
    transform: optax.GradientTransformation, step_size: optax.Schedule, weight_decay: float
) -> optax.GradientTransformation:
    """`transform`, with a decoupled decay of the matrices after it."""

    def update(updates: Tree, state: Tree, params: Tree, **_: object) -> tuple[Tree, Tree]:
        decay = optax.add_decayed_weights(-step_size(state.count) * weight_decay, matrices_only)
        updates, _state = decay.update(updates, decay.init(params), params)
        return updates, state._replace(count=state.count + 1)

    counter = optax.scale_by_schedule(step_size).init
    return optax.chain(transform, optax.GradientTransformationExtraArgs(counter, update))


def _round_optimizer(
    make: Callable[..., optax.GradientTransformation],
    peak: float,
    decay: float,
    steps: int,
    settings: Mapping[str, object],
) -> optax.GradientTransformation:
    """The optimizer `make` with the standard schedule and weight decay.

    If it has a weight decay of its own that can spare the vectors, that one is used.
    """
    taken = knobs.parameters_of(make)
    step_size = schedule(peak, steps)
    if make in optimizers.WRAPPERS:
        return optimizers.WRAPPERS[make](_round_optimizer(optax.adamw, peak, decay, steps, {}))
    if "warmup_steps" in taken:  # It is schedule-free, and averages in place of decaying.
        return make(peak, warmup_steps=_warm_up_steps(steps), weight_decay=decay, **settings)
    masks = {name: matrices_only for name in ("mask", "weight_decay_mask") if name in taken}
    if "weight_decay" in taken and (masks or make is optimizers.muon):
        return make(step_size, weight_decay=decay, **masks, **settings)
    undecayed = {"weight_decay": 0.0} if "weight_decay" in taken else {}
    if "Callable" in str(next(iter(taken.values())).annotation):
        transform = make(step_size, **undecayed, **settings)
    else:
        shape = optax.scale_by_schedule(schedule(1.0, steps))
        transform = optax.chain(make(peak, **undecayed, **settings), shape)
    return _decayed(transform, step_size, decay)


@dataclasses.dataclass(frozen=True)
class _StandardOptimizer:
    """An arm's optimizer function. It takes the recipe's knobs, and those of what it wraps."""

    inner: Callable[..., Any]
    is_direction: bool

    @property
    def __signature__(self) -> inspect.Signature:
        keyword = inspect.Parameter.KEYWORD_ONLY
        theirs = list(knobs.parameters_of(self.inner).values())
        if not self.is_direction:
            theirs = theirs[1:]  # The first is the step size, which the recipe supplies.
        reserved = (*_OWN, "mask", "weight_decay_mask", "warmup_steps")
        passed_on = [
            parameter.replace(kind=keyword)
            for parameter in theirs
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in (_OWN if self.is_direction else reserved)
        ]
        return inspect.Signature([*(inspect.Parameter(name, keyword) for name in _OWN), *passed_on])

    def __call__(
        self, *, learning_rate: float, weight_decay: float, steps: int, **settings: object
    ) -> optax.GradientTransformation:
        if not self.is_direction:
            return _round_optimizer(self.inner, learning_rate, weight_decay, steps, settings)
        length = {"steps": steps} if "steps" in knobs.parameters_of(self.inner) else {}
        direction = self.inner(**settings, **length)
        if not (hasattr(direction, "init") and hasattr(direction, "update")):
            expected = "Return an optax transform, as optax.scale_by_adam does."
            raise mistake("direction", self.inner, f"a {type(direction).__name__}", expected)
        return optax.chain(
            direction,
            optax.add_decayed_weights(weight_decay, matrices_only),
            optax.scale_by_learning_rate(schedule(learning_rate, steps)),
        )


def _goes_downhill(recipe: _StandardOptimizer, space: Space) -> bool | None:
    """Whether its steps go against a steady gradient; None if it needs more than that to step."""
    values = {k: axis[0] if isinstance(axis, tuple) else axis.low for k, axis in space.items()}
    taken: dict[str, Any] = {
        name: values[name] for name in values.keys() & recipe.__signature__.parameters
    }
    params = {"kernel": jnp.eye(2)}

    def travelled() -> jax.Array:
        transform = recipe(**{**taken, "weight_decay": 0.0}, steps=100)
        state = transform.init(params)
        total = jnp.zeros(())
        for _ in range(2):
            updates, state = transform.update(params, state, params)
            total += updates["kernel"].trace()
        return total

    try:
        return not jax.jit(travelled)() > 0
    except Exception:
        return None


def standard(
    optimizer: str | Callable[..., Any] = "adamw",
    space: Mapping[str, Any] | None = None,
    **parts: Any,
) -> Arm:
    """An arm with warm-up, a cosine decay to zero, and a tuned step size and weight decay.

    The step size rises over the first 5% of the steps. The weight decay is decoupled, and spares
    biases and gains. The two knobs are `learning_rate` and `weight_decay`.

    Args:
        optimizer: The name of one in optax, or a function such as `optax.scale_by_adam`, which
            gives a direction and has no step size. "muon" is `jb.muon`.
        space: More knobs, such as the direction's own. It may also replace the recipe's two.
        **parts: Other fields of the `jb.Arm`, such as `model`, `augment` or `name`.

    >>> sorted(jb.standard(optax.scale_by_adam, {"b1": [0.8]}).space)
    ['b1', 'learning_rate', 'weight_decay']
    """
    functions = {function: name for name, function in optimizers.available().items()}
    if not (isinstance(optimizer, str) or callable(optimizer)):
        raise InputError(
            "jb.standard takes an optimizer's name, or a function such as optax.scale_by_adam. "
            "Don't call it."
        )
    step_size: Axis = log(1e-3, 1e-2)
    if isinstance(optimizer, str) or any(optimizer is function for function in functions):
        named = optimizers.named(optimizer if isinstance(optimizer, str) else functions[optimizer])
        (step_size,) = (named.space or {}).values()
        recipe = _StandardOptimizer(named.optimizer, is_direction=False)
        name = str(named.name)
    elif taken := {"learning_rate", "lr", "step_size"}.intersection(knobs.parameters_of(optimizer)):
        raise InputError(
            f"The direction takes {min(taken)}, but jb.standard applies the step size itself. "
            "Leave that out, as optax.scale_by_adam does, or use jb.Arm."
        )
    else:
        recipe = _StandardOptimizer(optimizer, is_direction=True)
        name = knobs.name_of(optimizer, "idea").removeprefix("scale_by_")
    axes = {
        "learning_rate": step_size,
        "weight_decay": _DECAY,
        **(as_space(space) if space else {}),
    }
    if recipe.is_direction and _goes_downhill(recipe, axes) is False:
        raise InputError(
            "The direction points against the gradient, as a whole optimizer's update does, so "
            "training would climb. Build it from optax.scale_by_adam, not optax.adam."
        )
    arm = Arm(recipe, axes, **parts)
    called = "standard" if name == "adamw" else name
    other_parts = experiment.arm_name(arm, "").removeprefix(" + ")
    return dataclasses.replace(
        arm, name=arm.name or " + ".join(filter(None, [called, other_parts]))
    )


def is_standard(arm: Arm) -> bool:
    """Whether the arm's optimizer is that of a plain `jb.standard()`."""
    return arm.optimizer == _StandardOptimizer(optax.adamw, is_direction=False)


def in_place_of_optimizer(arm: Arm, model: ModelSpec) -> Arm:
    """The arm with the standard optimizer, and with the knobs that its other parts take."""
    space = experiment.search_space(arm, model)
    _, *others = experiment.receivers(arm, model)
    kept = {name: axis for name, axis in space.items() if any(name in r.defaults for r in others)}
    usual = standard(space=kept)
    retune = [name for name in arm.retune if name in kept]
    return dataclasses.replace(
        arm, optimizer=usual.optimizer, space=usual.space, retune=retune, name="standard"
    )


def baseline_for(idea: Arm, model: ModelSpec) -> Arm:
    """The baseline of an experiment that names none: the standard one, on the idea's model."""
    space = experiment.search_space(idea, model)
    of_model = experiment.receivers(idea, model)[1].defaults
    kept = {name: axis for name, axis in space.items() if name in of_model}
    retune = [name for name in idea.retune if name in kept]
    shared = {"model": idea.model, "frozen": idea.frozen, "accumulate": idea.accumulate}
    baseline = standard(space=kept, retune=retune, name="standard", **shared)
    fields = {field.name for field in dataclasses.fields(Arm)} - {"name", *shared}
    if all(getattr(idea, name) == getattr(baseline, name) for name in fields):
        raise InputError(
            "The baseline defaults to jb.standard() on the idea's model, which is the idea "
            "itself. To test a model, give baseline=jb.standard()."
        )
    return baseline

"""An arm bound to a track's model, with each knob either traced or compiled in."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxbench.learners import adapters, losses, optim
from jaxbench.learners.learner import Learner, Probes
from jaxbench.learners.tracers import Modes, Positive
from jaxbench.models import resolve
from jaxbench.models.base import Model, Tree
from jaxbench.spec import experiment, knobs
from jaxbench.spec.budget import Budget
from jaxbench.spec.errors import mistake, require_count
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.runs import ABSENT, Configs
from jaxbench.spec.space import Config, config_key

Traced = Mapping[str, jax.Array]
"""The values of the traced knobs, in one run."""


@dataclasses.dataclass(frozen=True)
class Method:
    """The pure functions of all the configurations of an arm that one program serves.

    Attributes:
        static_key: The knobs that are compiled in, in a form that can be compared.
        traced: The names of the others.
        positive: Those of them that the code compares with zero, which must be above it.
        routes: The knobs that each of the arm's functions takes.
    """

    arm: experiment.Arm
    static_key: tuple[tuple[str, str], ...]
    traced: tuple[str, ...]
    positive: frozenset[str]
    model_spec: ModelSpec = dataclasses.field(compare=False)
    static: Config = dataclasses.field(compare=False)
    receivers: Mapping[str, knobs.Receiver] = dataclasses.field(compare=False)
    routes: Mapping[str, Config] = dataclasses.field(compare=False)

    @classmethod
    def of(cls, arm: experiment.Arm, model: ModelSpec, config: Config, modes: Modes) -> Self:
        """The method that serves `config`, on a track whose own model is `model`."""
        traced = sorted(
            name
            for name, value in config.items()
            if isinstance(value, float)
            and name not in modes.static
            and (value > 0 or name not in modes.positive)
        )
        static = {name: value for name, value in config.items() if name not in traced}
        receivers = experiment.receivers(arm, model)
        return cls(
            arm,
            config_key(static),
            tuple(traced),
            modes.positive.intersection(traced),
            experiment.model_of(arm, model),
            static,
            {receiver.role: receiver for receiver in receivers},
            knobs.route(receivers, config),
        )

    def serves(self, configs: Configs) -> np.ndarray:
        """Which of `configs` differ from this method's own in traced values alone."""
        served = np.ones(len(configs), bool)
        for name, column in configs.columns.items():
            if name in self.traced:
                least = 0.0 if name in self.positive else -np.inf
                served &= [type(value) is float and value > least for value in column.tolist()]
            else:
                wanted = repr(self.static.get(name, ABSENT))
                served &= [f"{value!r}" == wanted for value in column.tolist()]
        return served

    def traced_by(self, role: str) -> tuple[str, ...]:
        """The traced knobs that one of the arm's functions takes."""
        return tuple(name for name in self.traced if name in self.routes[role])

    def _arguments(self, role: str, traced: Traced, **offers: object) -> dict[str, object]:
        values: dict[str, object] = dict(self.routes[role])
        for name in self.traced_by(role):
            values[name] = Positive(traced[name]) if name in self.positive else traced[name]
        return self.receivers[role].arguments(values, offers)

    def _bound(self, role: str, traced: Traced, **offers: object) -> Callable[..., Any]:
        return functools.partial(getattr(self.arm, role), **self._arguments(role, traced, **offers))

    def _setting(self, role: str, traced: Traced) -> Any:
        """A field of the arm that is a value, or the name of a knob."""
        given = getattr(self.arm, role)
        return traced.get(given, self.static.get(given)) if isinstance(given, str) else given

    def budget(self, default: Budget, rows: int) -> Budget:
        """The arm's own budget, on a track with a `default` one and `rows` training examples."""
        batch = self._setting("batch_size", {})
        if batch is None:
            return default
        require_count("The batch size", batch)
        return default.in_batches_of(min(batch, rows))

    def optimizer(self, traced: Traced, key: jax.Array, steps: int) -> Callable[[], object]:
        """The arm's own function, with its arguments."""
        lengths = dict.fromkeys(experiment.STEP_NAMES, steps)
        return self._bound("optimizer", traced, key=key, **lengths)

    def learner(self, traced: Traced, key: jax.Array, steps: int, outputs: int) -> Learner:
        """The arm's optimizer as a learner, inside the adapters of its other parts."""
        learner = as_learner(self.optimizer(traced, key, steps))
        if self.arm.average is not None:
            learner = adapters.averaged(learner, self._setting("average", traced))
        if self.arm.augment:
            augment = self._bound("augment", traced, outputs=outputs)
            learner = adapters.augmented(learner, augment, outputs)
        if self.arm.init:
            learner = adapters.initialised(learner, self._bound("init", traced))
        return self.arm.wrapped(learner)

    def model(self, traced: Traced, inputs: Tree, outputs: int) -> Model:
        """The arm's model, for data and outputs whose last axes have these sizes."""
        offers = {"inputs": inputs, "outputs": outputs, "key": resolve.EACH_SEEDS}
        arguments = self._arguments("model", traced, **offers)
        return resolve.build(self.model_spec, arguments, self.traced_by("model"))

    def loss(self, traced: Traced, default: Callable[..., Any], offers: losses.Offers) -> jax.Array:
        """What the arm trains on, on a track whose own loss is `default`."""
        settings = self._arguments("loss", traced, **offers._asdict()) if self.arm.loss else {}
        return losses.evaluate("loss", self.arm.loss or default, offers, settings)

    def penalty(self, traced: Traced, params: Tree, activations: Tree) -> jax.Array | float:
        """What the arm adds to the training loss."""
        if self.arm.penalty is None:
            return 0.0
        value = self._bound("penalty", traced, activations=activations)(params)
        return losses.scalar("penalty", self.arm.penalty, value)


def as_learner(
    make: Callable[[], object], probe: Callable[[optim.Step], Probes] | None = None
) -> Learner:
    """What an arm's optimizer function makes, as a learner."""
    made = make()
    if isinstance(made, Learner):
        return made
    if not (hasattr(made, "init") and hasattr(made, "update")):
        expected = "Return an optax transform, such as optax.adam(lr), or a jb.Learner."
        raise mistake("arm's function", make, f"a {type(made).__name__}", expected)
    return optim.from_optax(made, probe=probe)

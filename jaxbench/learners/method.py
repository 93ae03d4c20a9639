"""An arm bound to a track's model, with each knob either traced or compiled in."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxbench.learners import optim
from jaxbench.learners.learner import Learner
from jaxbench.learners.tracers import Modes, Positive
from jaxbench.models import resolve
from jaxbench.models.base import Model
from jaxbench.spec import experiment, knobs
from jaxbench.spec.errors import InputError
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
        """The traced knobs that the "optimizer", "model" or "penalty" takes."""
        return tuple(name for name in self.traced if name in self.routes[role])

    def _arguments(self, role: str, traced: Traced, **offers: object) -> dict[str, object]:
        values: dict[str, object] = dict(self.routes[role])
        for name in self.traced_by(role):
            values[name] = Positive(traced[name]) if name in self.positive else traced[name]
        return self.receivers[role].arguments(values, offers)

    def learner(self, traced: Traced, key: jax.Array, steps: int) -> Learner:
        """The arm's optimizer, as a learner."""
        lengths = dict.fromkeys(experiment.STEP_NAMES, steps)
        made = self.arm.optimizer(**self._arguments("optimizer", traced, key=key, **lengths))
        if isinstance(made, Learner):
            return made
        if not (hasattr(made, "init") and hasattr(made, "update")):
            raise InputError(
                f"The arm's function returned a {type(made).__name__}. "
                "Return an optax transform, such as optax.adam(lr), or a jb.Learner."
            )
        return optim.from_optax(made)

    def model(self, traced: Traced, inputs: int, outputs: int) -> Model:
        """The arm's model, for data and outputs whose last axes have these sizes."""
        arguments = self._arguments("model", traced, inputs=inputs, outputs=outputs)
        return resolve.build(self.model_spec, arguments)

    def penalty(self, traced: Traced, params: Any, activations: Any) -> jax.Array | float:
        """What the arm adds to the training loss."""
        if self.arm.penalty is None:
            return 0.0
        arguments = self._arguments("penalty", traced, activations=activations)
        value: jax.Array = self.arm.penalty(params, **arguments)
        return value

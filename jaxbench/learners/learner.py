"""The protocol that the engine trains by: three pure functions, and the problem they work on."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import jax

from jaxbench.models.base import Forward, Tree, Weights

LearnerState: TypeAlias = Tree
"""The pytree that a learner carries from step to step. Only that learner knows its layout."""

Probes: TypeAlias = Mapping[str, Tree]
"""Named arrays that a run records."""


class Batch(NamedTuple):
    """Inputs, targets, and the key for the model's own noise, such as dropout.

    >>> batch = jb.Batch(jnp.ones((4, 3)), jnp.zeros(4), jax.random.key(0))
    >>> batch._replace(x=2 * batch.x).x.shape
    (4, 3)
    """

    x: Tree
    y: Tree
    key: jax.Array


class Problem(NamedTuple):
    """What a learner may use. It holds no test data.

    Attributes:
        loss: `(params, state, batch) -> (loss, forward)` in training mode, penalty included.
            `forward` has the model's `outputs`, new `state` and `activations`.
        predict: `(weights, x) -> outputs` in evaluation mode.
        batch: The training batch of a given step. Steps beyond the last start again.
        validation: The validation inputs and targets.
        validation_loss: `weights -> loss` over the validation split, in evaluation mode.
        steps: The length of training.

    >>> def gradient(problem, weights, step):
    ...     return jax.grad(problem.loss, has_aux=True)(*weights, problem.batch(step))[0]
    """

    loss: Callable[[Tree, Tree, Batch], tuple[jax.Array, Forward]]
    predict: Callable[[Weights, Tree], Tree]
    batch: Callable[[int | jax.Array], Batch]
    validation: tuple[Tree, Tree]
    validation_loss: Callable[[Weights], jax.Array]
    steps: int


class Learner(NamedTuple):
    """A training method. An arm's function may return one in place of an optax transform.

    Attributes:
        init: `(problem, weights, key) -> state`, from the seed's initial weights.
        step: `(problem, state, batch, key) -> (state, probes)`.
        finish: `(problem, state) -> (weights, probes)`: the weights to score if training stopped
            here. It is called at each point of the learning curve; its last probes are kept.

    >>> def descent(lr):
    ...     def step(problem, weights, batch, key):
    ...         grads, forward = jax.grad(problem.loss, has_aux=True)(*weights, batch)
    ...         params = jax.tree.map(lambda p, g: p - lr * g, weights.params, grads)
    ...         return jb.Weights(params, forward.state), {}
    ...     return jb.Learner(lambda _, weights, key: weights, step, lambda _, w: (w, {}))
    >>> jb.sweep("tabular", jb.Arm(descent), [{"lr": 0.1}], seeds=2, epochs=2).test.shape
    (1, 2)
    """

    init: Callable[[Problem, Weights, jax.Array], LearnerState]
    step: Callable[[Problem, LearnerState, Batch, jax.Array], tuple[LearnerState, Probes]]
    finish: Callable[[Problem, LearnerState], tuple[Weights, Probes]]

"""Muon, with the parameter groups that its authors give it.

optax's version orthogonalises every matrix, embeddings and the head too, and no convolution.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from jaxbench.learners.layers import Matrix, hidden_matrices
from jaxbench.learners.learner import Batch, Learner, LearnerState, Probes, Problem
from jaxbench.learners.optim import from_optax
from jaxbench.models.base import Tree, Weights

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAMS_SIZE = 0.2
"""About the root mean square of Adam's update. Matching it lets both groups share a step size."""


def matrices_only(params: Tree) -> Tree:
    """A mask that leaves out biases and the gains of normalisation layers.

    Equinox gives a convolution's bias axes of size 1.
    """
    return jax.tree.map(lambda leaf: jnp.ndim(leaf) == 2 or jnp.ndim(jnp.squeeze(leaf)) > 1, params)


def _orthogonalised(update: jax.Array, axes: Matrix) -> jax.Array:
    """The update with its singular values near 1, and then scaled to the size of Adam's."""
    short, long = sorted(axes, key=lambda group: math.prod(update.shape[k] for k in group))
    order = [*(k for k in range(update.ndim) if k not in short + long), *short, *long]
    moved = update.transpose(order)
    rows, columns = (math.prod(update.shape[k] for k in group) for group in (short, long))
    x = moved.reshape(-1, rows, columns)
    x /= jnp.linalg.norm(x, axis=(1, 2), keepdims=True) + 1e-12
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    x *= _ADAMS_SIZE * math.sqrt(columns)
    return x.reshape(moved.shape).transpose([order.index(k) for k in range(update.ndim)])


def _direction(hidden: Sequence[Matrix | None], momentum: float) -> optax.GradientTransformation:
    def labels(params: Tree) -> Tree:
        names = ["muon" if axes else "adam" for axes in hidden]
        return jax.tree.unflatten(jax.tree.structure(params), names)

    def orthogonalise(updates: Tree, _: Tree) -> Tree:
        leaves, structure = jax.tree.flatten(updates)
        return jax.tree.unflatten(structure, map(_orthogonalised, leaves, filter(None, hidden)))

    of_hidden = optax.chain(optax.trace(momentum, nesterov=True), optax.stateless(orthogonalise))
    return optax.partition({"muon": of_hidden, "adam": optax.scale_by_adam()}, labels)


def muon(
    learning_rate: optax.ScalarOrSchedule, weight_decay: float = 0.0, momentum: float = 0.95
) -> Learner:
    """Muon for hidden dense layers and convolutions, and AdamW for all other parameters.

    Embeddings, the head and vectors are those others. They are told apart by how the model uses
    them, so no names are needed. Both groups have the same step size and decay.

    Args:
        learning_rate: A number or an optax schedule.
        weight_decay: Decoupled, and for matrices only.
        momentum: Of Muon, which uses Nesterov's form.

    >>> jb.sweep("tabular", jb.Arm(jb.muon), [{"learning_rate": 0.01}], seeds=2).test.shape
    (1, 2)
    """

    def learner(problem: Problem, weights: Weights) -> Learner:
        transform = optax.chain(
            _direction(hidden_matrices(problem, weights), momentum),
            optax.add_decayed_weights(weight_decay, matrices_only),
            optax.scale_by_learning_rate(learning_rate),
        )
        return from_optax(transform)

    def init(problem: Problem, weights: Weights, key: jax.Array) -> LearnerState:
        return learner(problem, weights).init(problem, weights, key)

    def step(
        problem: Problem, state: LearnerState, batch: Batch, key: jax.Array
    ) -> tuple[LearnerState, Probes]:
        return learner(problem, finish(problem, state)[0]).step(problem, state, batch, key)

    def finish(problem: Problem, state: LearnerState) -> tuple[Weights, Probes]:
        return Weights(state.params, state.model), {}

    return Learner(init, step, finish)

"""A batch's loss a slice at a time, so that only one slice's activations are in memory."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxbench.learners.learner import Batch
from jaxbench.models.base import Forward, Tree
from jaxbench.spec.counters import Array

Loss = Callable[[Tree, Tree, Batch], tuple[jax.Array, Forward]]


def _over_slices(
    rows: int, count: int, visit: Callable[..., tuple[Tree, Tree]], carry: Tree
) -> tuple[Tree, list[Tree]]:
    """Scan `visit(size, carry, start)` over slices whose sizes differ by one row at most."""
    size, larger = divmod(rows, count)
    spans = [(size + 1, 0, larger), (size, larger * (size + 1), count - larger)]
    results = []
    for length, first, many in (span for span in spans if span[2]):
        starts = first + length * jnp.arange(many)
        carry, stacked = jax.lax.scan(functools.partial(visit, length), carry, starts)
        results.append((length, stacked))
    return carry, results


def _rejoined(sizes: tuple[int, ...], *stacks: jax.Array) -> jax.Array:
    """Arrays with a row for each example, end to end. Any other is averaged over the slices."""
    if all(stack.shape[1:2] == (size,) for size, stack in zip(sizes, stacks, strict=True)):
        return jnp.concatenate([jax.lax.collapse(stack, 0, 2) for stack in stacks])
    return jnp.concatenate(stacks).mean(axis=0).astype(stacks[0].dtype)


def in_slices(loss: Loss, count: int) -> Loss:
    """`loss` as a weighted mean over `count` slices of its batch.

    Its derivative is summed slice by slice, so any learner that differentiates it accumulates
    gradients, and no forward pass is repeated. The model's state passes from slice to slice.
    """

    def sliced(params: Tree, state: Tree, batch: Batch) -> tuple[jax.Array, Forward]:
        rows = len(jax.tree.leaves(batch.x)[0])
        slices = min(count, rows)
        if slices == 1:
            return loss(params, state, batch)
        leaves, structure = jax.tree.flatten((params, batch.x, batch.y))

        def on_slice(
            leaves: list[jax.Array], state: Tree, size: int, start: jax.Array
        ) -> tuple[jax.Array, Forward]:
            slice_params, *examples = jax.tree.unflatten(structure, leaves)
            x, y = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, start, size), examples)
            value, forward = loss(
                slice_params, state, Batch(x, y, jax.random.fold_in(batch.key, start))
            )
            return value * (size / rows), forward

        def summed(
            leaves: list[jax.Array], state: Tree, moving: list[int]
        ) -> tuple[Array, Tree, list[jax.Array]]:
            """The loss, the state, and the gradients of the leaves at the positions `moving`."""

            def visit(size: int, carry: Tree, start: jax.Array) -> tuple[Tree, jax.Array]:
                def of(some: list[jax.Array]) -> tuple[jax.Array, Forward]:
                    changed = dict(enumerate(leaves)) | dict(zip(moving, some, strict=True))
                    return on_slice(list(changed.values()), carry[0], size, start)

                (value, forward), grads = jax.value_and_grad(of, has_aux=True)(
                    [leaves[k] for k in moving]
                )
                return (forward.state, jax.tree.map(jnp.add, carry[1], grads)), value

            zeros = [jnp.zeros_like(leaves[k]) for k in moving]
            (state, grads), values = _over_slices(rows, slices, visit, (state, zeros))
            return sum(stacked.sum() for _, stacked in values), state, grads

        @jax.custom_jvp
        def total(leaves: list[jax.Array], state: Tree) -> tuple[jax.Array, Tree]:
            return summed(leaves, state, [])[:2]

        @functools.partial(total.defjvp, symbolic_zeros=True)
        def _(primals: Tree, tangents: Tree) -> tuple[Tree, Tree]:
            moving = [k for k, t in enumerate(tangents[0]) if not isinstance(t, SymbolicZero)]
            value, state, grads = summed(*primals, moving)  # type: ignore[call-arg]
            terms = (jnp.sum(grad * tangents[0][k]) for k, grad in zip(moving, grads, strict=True))
            still = jax.tree.map(jax.custom_derivatives.zero_from_primal, state)
            return (value, state), (sum(terms, jnp.zeros_like(value)).astype(value.dtype), still)

        def passes(size: int, state: Tree, start: jax.Array) -> tuple[Tree, Tree]:
            forward = on_slice(leaves, state, size, start)[1]
            return forward.state, (forward.outputs, forward.activations)

        value, new_state = total(leaves, state)
        # These passes cost nothing unless the learner reads the outputs or the activations.
        _, stacks = _over_slices(rows, slices, jax.checkpoint(passes, static_argnums=0), state)
        sizes, trees = zip(*stacks, strict=True)
        outputs, activations = jax.tree.map(functools.partial(_rejoined, sizes), *trees)
        return value, Forward(outputs, new_state, activations)

    return sliced

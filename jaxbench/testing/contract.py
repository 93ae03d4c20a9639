"""What every optimizer must do."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.learners.learner import Probes
from jaxbench.learners.method import as_learner
from jaxbench.models.base import Tree, same_structure
from jaxbench.spec.errors import summary
from jaxbench.spec.experiment import STEP_NAMES, Arm
from jaxbench.spec.knobs import Receiver, route
from jaxbench.testing import quadratic, trees

_STEPS = 100
_COMPARED_STEPS = 12
_STEP_SIZE = 1e-2
_TOLERANCE = 2e-2
"""Under `jit`, rounding alone moves RAdam's first rectified steps by over half a percent."""


def _seen(walk: quadratic.Walk, result: tuple[Tree, Probes]) -> Tree:
    """What a step did. An optimizer's own state may hold amplified rounding error."""
    return {"params": walk.params(result[0]), "updates": result[1].get("updates")}


def _seen_after(walk: quadratic.Walk, number: jax.Array, state: Tree) -> Tree:
    return _seen(walk, walk.step(state, number))


def _typed(state: Tree) -> Tree:
    """`state` without Python numbers and weak types, which the first step settles."""
    arrays = jax.tree.map(jnp.asarray, state)
    return jax.tree.map(
        lambda a: jnp.asarray(a, a.dtype) if getattr(a, "weak_type", 0) else a, arrays
    )


def _assert_same(claim: str, actual: Tree, plain: Callable[[Tree], Tree], given: Tree) -> None:
    """`actual` is `plain(given)`, as nearly as rounding in `given` leaves that known.

    An eigendecomposition of a matrix of low rank turns rounding into a wholly different basis.
    """

    def nudged(leaf: jax.Array) -> jax.Array:
        if not jnp.issubdtype(leaf.dtype, jnp.inexact):
            return leaf
        last_digits = 4 * float(jnp.finfo(leaf.dtype).eps) * rng.normal(size=leaf.shape)
        return leaf * jnp.asarray(1 + last_digits, leaf.dtype)

    rng = np.random.default_rng(0)
    wanted = plain(given)
    try:
        trees.assert_close(claim, actual, wanted, _TOLERANCE)
    except AssertionError:
        others = (plain(jax.tree.map(nudged, given)) for _ in range(4))
        sensitivity = max(trees.distance(other, wanted) for other in others)
        trees.assert_close(claim, actual, wanted, _TOLERANCE + 5 * sensitivity)


def _pure_and_stable(walk: quadratic.Walk, params: Tree) -> None:
    chex.clear_trace_counter()
    jitted = jax.jit(chex.assert_max_traces(lambda *given: walk.step(*given), n=1))
    state = walk.init(params)
    for number in range(_COMPARED_STEPS):
        step = f" at step {number + 1}"
        result, again = (walk.step(state, jnp.int32(number)) for _ in range(2))
        seen = _seen(walk, result)
        probes = result[1]
        trees.assert_finite("Finite on a quadratic" + step, seen)
        trees.assert_close("Independent of Python state" + step, _seen(walk, again), seen, 0.0)
        updates = probes.get("updates")
        if same_structure(updates, params):
            trees.assert_alike("Keeps shapes and types in its updates" + step, updates, params)
        strong = _typed(state)
        trees.assert_alike("Keeps shapes and types in its state" + step, _typed(result[0]), strong)
        try:
            compiled = jitted(strong, jnp.int32(number))
        except AssertionError:
            raise AssertionError(f"Traces once: it was traced again{step}.") from None
        except jax.errors.JAXTypeError as error:
            raise AssertionError(
                f"The same under jit: it cannot be traced. {summary(error)}"
            ) from error
        plain = functools.partial(_seen_after, walk, jnp.int32(number))
        _assert_same("The same under jit" + step, _seen(walk, compiled), plain, strong)
        state = result[0]


def _same_under_vmap(walk: quadratic.Walk, params: Tree) -> None:
    def two_steps(params: Tree) -> Tree:
        return _seen(walk, walk.step(walk.step(walk.init(params), 0)[0], 1))

    def row(tree: Tree, number: int) -> Tree:
        return jax.tree.map(lambda leaf: leaf[number], tree)

    stacked = jax.tree.map(lambda p, n: p + n / 10, params, quadratic.random_like(params, 4, 2))
    together = jax.jit(jax.vmap(two_steps))
    second = row(together(stacked), 1)
    # One program rounds alike every time, so this holds however sensitive the optimizer is.
    beside_another = together(jax.tree.map(lambda leaf: leaf.at[0].multiply(-2), stacked))
    trees.assert_close(
        "The same under vmap, beside other runs", row(beside_another, 1), second, _TOLERANCE
    )
    _assert_same("The same under vmap", second, two_steps, row(stacked, 1))


def _finite_when_flat(walk: quadratic.Walk, params: Tree) -> None:
    state = walk.init(params)
    for number in range(3):
        result = walk.step(state, number)
        state = result[0]
        trees.assert_finite(f"Finite on zero gradients at step {number + 1}", _seen(walk, result))


def _descends(walk: quadratic.Walk, params: Tree, loss: quadratic.Loss) -> None:
    @jax.jit
    def trained(params: Tree) -> Tree:
        state = walk.step(walk.init(params), 0)[0]
        return walk.params(jax.lax.fori_loop(1, _STEPS, lambda k, s: walk.step(s, k)[0], state))

    still = jax.tree.map(jnp.zeros_like, params)
    final = trained(params)
    before, after = (float(loss(point, still)) for point in (params, final))
    if not after < before:
        moves = dict(trees.leaves(jax.tree.map(lambda a, b: abs(a - b).max(), final, params)))
        furthest = max(moves, key=lambda name: float(moves[name]))
        raise AssertionError(
            f"Descends on a quadratic: the loss went from {before:.4g} to {after:.4g} in {_STEPS} "
            f"steps. {furthest} moved furthest, by {moves[furthest]:.3g}."
        )


def check_optimizer(make: Callable[..., object], /, *, params: Tree = None, **knobs: Any) -> None:
    """Hold an optimizer to optax's contract, and raise `AssertionError` where it breaks it.

    It must depend on no Python state, keep shapes and types, trace once, give the same under `jit`
    and `vmap`, stay finite on zero gradients, and descend on a quadratic. "The same" allows for
    as much as rounding alone moves it.

    Args:
        make: An arm's function: from hyperparameters to an optax transform or a `jb.Learner`.
        params: The parameters to try it on; by default two small dense layers.
        **knobs: Its hyperparameters. A first one that is required and left out is 0.01.

    >>> jb.testing.check_optimizer(optax.adam, learning_rate=0.01)
    >>> jb.testing.check_optimizer(lambda lr: optax.scale(lr))
    Traceback (most recent call last):
    AssertionError: Descends on a quadratic: the loss went from ...
    """
    receiver = Receiver.of("optimizer", Arm(make).optimizer, (*STEP_NAMES, "key"))
    knobs = {name: _STEP_SIZE for name in receiver.tunable[:1] if name in receiver.required} | knobs
    offers = {"key": jax.random.key(1), **dict.fromkeys(STEP_NAMES, _STEPS)}
    bound = functools.partial(
        make, **receiver.arguments(route([receiver], knobs)["optimizer"], offers)
    )
    params = quadratic.starting(params)
    loss = quadratic.loss_on(params)

    def fresh(loss: quadratic.Loss) -> quadratic.Walk:
        return quadratic.walk(
            as_learner(bound, lambda s: {"updates": s.updates}), loss, params, _STEPS
        )

    with jax.default_matmul_precision("float32"):
        _pure_and_stable(fresh(loss), params)
        _same_under_vmap(fresh(loss), params)
        _finite_when_flat(fresh(lambda params, noise: 1 + 0 * loss(params, noise)), params)
        _descends(fresh(loss), params, loss)

"""A spectral flow that turns an orthonormal layer towards its input's top eigenspace.

With C the batch covariance of the layer's input, scaled by its trace, and A = W·N·Wᵀ,

    Ω = C·A − A·C,    W ← retract(W + s·Ω·W)

ascends J = tr(C·A). The layer is narrower than its input: with N = I, a square W makes Ω zero.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxbench as jb


class NarrowMLP(nn.Module):
    """A 64-32 MLP that exposes the input of its second layer."""

    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = nn.relu(nn.Dense(64)(x))
        self.sow("intermediates", "hidden", hidden)
        layer = nn.Dense(32, kernel_init=nn.initializers.orthogonal(), name="orthonormal")
        return nn.Dense(self.outputs)(nn.relu(layer(hidden)))


class FlowState(NamedTuple):
    """What the last step did: the rise of J, and ‖WᵀW − I‖ afterwards."""

    ascent: jax.Array
    orthogonality_error: jax.Array


def retract(w: jax.Array) -> jax.Array:
    """The Q of w = QR, with signs fixed so that an orthonormal w is returned as it is."""
    q, r = jnp.linalg.qr(w)
    return q * jnp.where(jnp.diag(r) < 0, -1, 1)[None]


def flow(w: jax.Array, c: jax.Array, s: Any, n: Any = 1.0, integrator: str = "qr") -> jax.Array:
    """One step of size `s`. `n` is the diagonal of N, and `integrator` is "qr" or "cayley"."""
    if integrator not in ("qr", "cayley"):
        raise ValueError(f"integrator must be 'qr' or 'cayley', not {integrator!r}.")
    product = (c @ (w * n)) @ w.T
    omega = product - product.T
    if integrator == "qr":
        return retract(w + s * omega @ w)
    return jnp.linalg.solve(jnp.eye(len(w)) - s / 2 * omega, w + s / 2 * omega @ w)


def _distortion(w: jax.Array) -> jax.Array:
    return jnp.sum((w.T @ w - jnp.eye(w.shape[1])) ** 2)


def double_bracket(
    s: float,
    layer: str = "orthonormal",
    source: str = "hidden",
    n: Any = 1.0,
    integrator: str = "qr",
) -> optax.GradientTransformationExtraArgs:
    """Follow an optimizer's update of `params[layer]["kernel"]` with a retraction and the flow.

    It ends a chain, and takes the layer's input as the extra argument `activations[source][0]`.
    """

    def update(updates: Any, state: Any, params: Any, *, activations: Any, **_: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            centred = activations[source][0] - activations[source][0].mean(axis=0, keepdims=True)
            c = centred.T @ centred / (jnp.sum(centred**2) + 1e-12)
            w = params[layer]["kernel"]
            before = retract(w + updates[layer]["kernel"])
            after = flow(before, c, s, n, integrator)
            # J(after) − J(before), factored so that a small rise is not lost to rounding.
            ascent = jnp.sum((after - before) * n * (c @ (after + before)))
            state = FlowState(ascent, jnp.sqrt(_distortion(after)))
        return {**updates, layer: {**updates[layer], "kernel": after - w}}, state

    return optax.GradientTransformationExtraArgs(
        lambda params: FlowState(jnp.zeros(()), jnp.zeros(())),
        update,  # type: ignore[arg-type]
    )


def _probed(lr: float, s: float) -> jb.Learner:
    chain = optax.chain(optax.adam(lr), double_bracket(s))
    return jb.from_optax(chain, probe=lambda step: step.opt_state[1]._asdict())


def _penalty(params: Any, mu: float) -> jax.Array:
    return mu * _distortion(params["orthonormal"]["kernel"])


def math_check(step: Callable[..., jax.Array] = flow) -> jb.Check:
    """Hold the flow to its derivative and its limit, on a matrix whose spectrum is known."""
    rng, spectrum = np.random.default_rng(0), np.array([6, 5, 4, 2, 1, 0.5]) / 18.5
    basis, w = (np.linalg.qr(rng.normal(size=(6, columns)))[0] for columns in (6, 3))
    c = basis * spectrum @ basis.T

    @jax.jit
    def measure(w: jax.Array, c: jax.Array) -> tuple[jax.Array, jax.Array]:
        def objective(w: jax.Array) -> jax.Array:
            return jnp.sum(w * (c @ w))

        with jax.default_matmul_precision("highest"):
            slope = jax.jacfwd(lambda s: objective(step(w, c, s)))(0.0)
            return slope, objective(jax.lax.fori_loop(0, 300, lambda _, w: step(w, c, 1.0), w))

    slope, limit = map(float, measure(w, c))
    omega = c @ w @ w.T - w @ w.T @ c
    ratios = {"slope_ratio": slope / np.sum(omega**2), "limit_ratio": limit / spectrum[:3].sum()}
    claim = "dJ/ds = ‖Ω‖² at s = 0, and on a fixed C the flow reaches the top eigenspace."
    return jb.Check(all(abs(ratio - 1) < 1e-3 for ratio in ratios.values()), claim, ratios)


def mechanism_check(idea: Mapping[str, np.ndarray], baseline: Mapping[str, np.ndarray]) -> jb.Check:
    """Read the orthogonality error and the rise of J at every step."""
    error, rises = idea["orthogonality_error"].max(), np.mean(idea["ascent"] > 0)
    claim = "The orthogonality error stays below 1e-4, and the flow raises J on most updates."
    observed = {"max_orthogonality_error": error, "ascent_fraction": rises}
    return jb.Check(error < 1e-4 and rises > 0.5, claim, observed)


experiment = jb.Experiment(
    track="tabular",
    model=NarrowMLP,
    baseline=jb.Arm(
        optax.adam,
        {"learning_rate": jb.log(3e-3, 3e-2), "mu": jb.log(0.01, 1.0)},
        penalty=_penalty,
        name="adam_with_penalty",
    ),
    idea=jb.Arm(
        _probed, {"lr": jb.log(3e-3, 3e-2), "s": jb.log(1e-3, 1e-2)}, name="double_bracket"
    ),
    math_check=math_check,
    mechanism_check=mechanism_check,
)

"""Two GRU experts, with a learned plane that routes each example to one of them.

The plane s = a·x + b, with ‖a‖ = 1, is over the latest (angle, velocity, control). The forward pass
is hard, and the gradient passes straight through sigmoid(τ·s). With `--track dynamics_friction`
there is a true surface to find: velocity = 0.
"""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxbench as jb


def route(side: Any, positive: Any, negative: Any, tau: float = 8.0) -> jax.Array:
    """`positive` where `side` > 0 and else `negative`, with the gradient of a soft gate."""
    soft = jax.nn.sigmoid(tau * side)
    gate = (side > 0) + (soft - jax.lax.stop_gradient(soft))
    return gate * positive + (1 - gate) * negative


def _side(plane: Mapping[str, Any], x: jax.Array) -> jax.Array:
    return x[:, -1] @ (plane["normal"] / jnp.linalg.norm(plane["normal"])) + plane["offset"]


class GatedGRU(nn.Module):
    """Two copies of `rnn_small` and the plane between them."""

    outputs: int
    tau: float = 8.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        plane = {
            "normal": self.param("normal", nn.initializers.normal(1.0), x.shape[-1:]),
            "offset": self.param("offset", nn.initializers.zeros, ()),
        }
        positive, negative = (jb.model("rnn_small", self.outputs)(x) for _ in range(2))
        return route(_side(plane, x)[:, None], positive, negative, self.tau)


def _probed(lr: float) -> jb.Learner:
    adam = jb.from_optax(optax.adam(lr))

    def finish(problem: jb.Problem, state: Any) -> tuple[jb.Weights, dict[str, Any]]:
        weights, _ = adam.finish(problem, state)
        x, y = problem.validation
        side, normal = _side(weights.params, x), weights.params["normal"]
        error = ((problem.predict(weights, x) - y) ** 2).mean(axis=-1)
        near = abs(side) < 0.25
        return weights, {
            "gate_fraction": jnp.mean(side > 0),
            "normal": normal / jnp.linalg.norm(normal),
            "offset": weights.params["offset"],
            "near_error": jnp.mean(error, where=near),
            "far_error": jnp.mean(error, where=~near),
        }

    return adam._replace(finish=finish)


def math_check(gate: Callable[..., jax.Array] = route) -> jb.Check:
    """Route a step function with a misplaced boundary, and integrate its error."""
    x, jump = np.linspace(-1, 1, 200_001, dtype=np.float32), 1.5
    offsets = np.array([-0.2, -0.05, 0.02, 0.1], np.float32)
    routed = np.asarray(jax.jit(gate)(x - offsets[:, None], jump, 0.0))
    ratios = np.mean((routed - jump * (x > 0)) ** 2, axis=1) / (abs(offsets) * jump**2 / 2)
    claim = "For x uniform on [−1, 1], a boundary off by δ at a jump Δ costs an MSE of |δ|·Δ²/2."
    return jb.Check(np.all(abs(ratios - 1) < 0.01), claim, {"ratios": ratios})


def mechanism_check(idea: Mapping[str, np.ndarray], baseline: Mapping[str, np.ndarray]) -> jb.Check:
    """See whether both experts are in use, and where the plane lies."""
    minority = np.minimum(idea["gate_fraction"], 1 - idea["gate_fraction"])
    angle = np.degrees(np.arccos(np.minimum(abs(idea["normal"][:, 1]), 1)))
    observed = {
        "median_minority_share": np.median(minority),
        "median_degrees_from_velocity_plane": np.median(angle),
        "median_near_error": np.ma.median(np.ma.masked_invalid(idea["near_error"])),
        "median_far_error": np.median(idea["far_error"]),
    }
    claim = "On most seeds, each expert gets at least a tenth of the validation examples."
    return jb.Check(np.mean(minority >= 0.1) > 0.5, claim, observed)


experiment = jb.Experiment(
    track="dynamics",
    baseline=jb.Arm(optax.adam, name="one_gru"),
    idea=jb.Arm(_probed, model=GatedGRU, name="hyperplane_gate"),
    math_check=math_check,
    mechanism_check=mechanism_check,
)

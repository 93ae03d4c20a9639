"""Bounded mirror-descent gains: each layer learns its own step size.

With h = mean(gₜ · gₜ₋₁) over a layer and γ_ref the learning rate,

    γ ← clip((γ + η·h + ρ·γ_ref) / (1 + ρ), γ_ref / 10, 10·γ_ref),    θ ← θ − γ·gₜ
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxbench as jb


class GainState(NamedTuple):
    """The last gradient and, for each layer, γ, h and whether γ was clipped."""

    previous: Any
    gain: jax.Array
    alignment: jax.Array
    clipped: jax.Array


def _layers(tree: Any) -> np.ndarray:
    """Each leaf's layer. Leaves with one parent, such as a kernel and its bias, share a layer."""
    parents = [path[:-1] or path for path, _ in jax.tree.leaves_with_path(tree)]
    return np.array([list(dict.fromkeys(parents)).index(parent) for parent in parents])


def predictive_gain(
    learning_rate: float, eta: float = 0.08, rho: float = 0.15, mirror: str = "euclidean"
) -> optax.GradientTransformation:
    """Scale each layer's update by −γ. It ends a chain, for instance after `scale_by_adam`.

    Args:
        learning_rate: γ_ref, where every gain starts.
        eta: How strongly aligned gradients raise a gain.
        rho: How strongly a gain is pulled back to γ_ref.
        mirror: "euclidean", or "entropic" to take the same step on log γ.
    """
    if mirror not in ("euclidean", "entropic"):
        raise ValueError(f"mirror must be 'euclidean' or 'entropic', not {mirror!r}.")
    there, back = (jnp.log, jnp.exp) if mirror == "entropic" else (jnp.asarray, jnp.asarray)

    def init(params: Any) -> GainState:
        zeros = jnp.zeros(_layers(params).max() + 1)
        return GainState(optax.tree.zeros_like(params), zeros + learning_rate, zeros, zeros > 0)

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, GainState]:
        leaves, structure = jax.tree.flatten(updates)
        layers = _layers(updates)
        products = [
            jnp.vdot(a, b) for a, b in zip(leaves, jax.tree.leaves(state.previous), strict=True)
        ]
        sums = [
            sum(products[k] for k in np.flatnonzero(layers == layer)) for layer in sorted({*layers})
        ]
        alignment = jnp.stack(sums) / np.bincount(layers, [leaf.size for leaf in leaves])
        free = back((there(state.gain) + eta * alignment + rho * there(learning_rate)) / (1 + rho))
        gain = jnp.clip(free, learning_rate / 10, learning_rate * 10)
        scaled = [-gain[layer] * leaf for layer, leaf in zip(layers, leaves, strict=True)]
        return jax.tree.unflatten(structure, scaled), GainState(
            updates, gain, alignment, gain != free
        )

    return optax.GradientTransformation(init, update)


def sgd_with_decay(lr: float, weight_decay: float) -> optax.GradientTransformation:
    """The baseline."""
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(lr))


def _probed(lr: float, eta: float) -> jb.Learner:
    def probe(step: jb.Step) -> dict[str, Any]:
        return {name: getattr(step.opt_state, name) for name in ("gain", "alignment", "clipped")}

    return jb.from_optax(predictive_gain(lr, eta), probe=probe)


def math_check(transform: Callable[..., Any] = predictive_gain) -> jb.Check:
    """Hold the second update to the closed form, for aligned and reversed gradients."""
    lr, rho, g = 0.1, 0.15, np.array([0.5, -0.25, 0.75], np.float32)
    etas, ratios = np.array([[0.08, 0.08, 0.08, 0.0], [1.0, 0.3, -0.8, 0.5]], np.float32)

    def second_update(eta: Any, ratio: Any) -> Any:
        optimizer = transform(lr, eta, rho)
        _, state = optimizer.update(g, optimizer.init(g))
        return optimizer.update(ratio * g, state)[0]

    observed = np.asarray(jax.jit(jax.vmap(second_update))(etas, ratios))
    gains = lr + etas * ratios * np.mean(g**2) / (1 + rho)
    error = np.abs(observed + np.outer(gains * ratios, g)).max()
    claim = "At γ = γ_ref and gₜ = r·gₜ₋₁, Δγ = η·r·gₜ₋₁² / (1 + ρ); with η = 0 it is SGD."
    return jb.Check(error < 1e-6, claim, {"max_abs_error": error})


def mechanism_check(idea: Mapping[str, np.ndarray], baseline: Mapping[str, np.ndarray]) -> jb.Check:
    """Compare the change of each gain with the sign of the alignment behind it."""
    change, alignment = np.diff(idea["gain"], axis=1), idea["alignment"][:, 1:]
    rise, fall = (
        change[where].sum() / max(1, where.sum()) for where in (alignment > 0, alignment < 0)
    )
    observed = {
        "mean_change_after_alignment": rise,
        "mean_change_after_reversal": fall,
        "final_gains": idea["gain"][:, -1].mean(axis=0),
        "clip_frequency": idea["clipped"].mean(),
        "reversal_frequency": (alignment < 0).mean(),
    }
    claim = "On average, gains rise after aligned gradients and fall after reversals."
    return jb.Check(fall < 0 < rise, claim, observed)


experiment = jb.Experiment(
    track="tabular",
    baseline=jb.Arm(sgd_with_decay, {"lr": jb.log(1e-2, 1e-1), "weight_decay": jb.log(1e-4, 1e-2)}),
    idea=jb.Arm(
        _probed, {"lr": jb.log(1e-2, 1e-1), "eta": jb.log(0.08, 0.8)}, name="predictive_gain"
    ),
    math_check=math_check,
    mechanism_check=mechanism_check,
)

"""Gradient-free search whose temperature cools at a rate set by the entropy of its weights.

Each step evaluates 16 antithetic perturbations σ·εᵢ, with losses Lᵢ:

    w = softmax(−L / λ),    θ ← θ + lr·Σ wᵢ·σ·εᵢ,    H = entropy(w) / log 16
    rate = 0.001 + (0.05 − 0.001)·sigmoid(κ·(H − H_c)),    λ ← λ·exp(−rate)

H_c = log 4 / log 16 is an effective sample size of 4.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import jaxbench as jb

POPULATION = 16
SLOW, FAST = 0.001, 0.05
CRITICAL = math.log(4) / math.log(POPULATION)
COLDEST = 1e-8


class SmallMLP(nn.Module):
    """One hidden layer of 16 units."""

    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(self.outputs)(nn.relu(nn.Dense(16)(x)))


class SearchState(NamedTuple):
    """λ, and the H of the last step."""

    temperature: jax.Array
    entropy: jax.Array


def feedback_rate(entropy: Any, kappa: float = 30.0) -> jax.Array:
    """Cool fast while the weights are spread out, and slowly once they have collapsed."""
    return SLOW + (FAST - SLOW) * jax.nn.sigmoid(kappa * (entropy - CRITICAL))


def entropy_cooling(
    learning_rate: float, rate: Callable[[Any], Any] = feedback_rate, sigma: float = 0.03
) -> optax.GradientTransformationExtraArgs:
    """The search, from λ = 1. It ignores gradients, and takes `value_fn` and `key`."""

    def update(updates: Any, state: Any, params: Any, *, value_fn: Any, key: Any, **_: Any) -> Any:
        flat, unravel = ravel_pytree(params)
        half = sigma * jax.random.normal(key, (POPULATION // 2, flat.size))
        shifts = jnp.concatenate([half, -half])
        losses = jax.vmap(lambda shift: value_fn(unravel(flat + shift)))(shifts)
        weights = jax.nn.softmax((losses.min() - losses) / state.temperature)
        entropy = jax.scipy.special.entr(weights).sum() / math.log(POPULATION)
        temperature = jnp.maximum(state.temperature * jnp.exp(-rate(entropy)), COLDEST)
        return unravel(learning_rate * (weights @ shifts)), SearchState(temperature, entropy)

    return optax.GradientTransformationExtraArgs(
        lambda params: SearchState(jnp.ones(()), jnp.ones(())),
        update,  # type: ignore[arg-type]
    )


def _probed(lr: float, rate: Callable[[Any], Any]) -> jb.Learner:
    search = entropy_cooling(lr, rate)
    return jb.from_optax(search, probe=lambda step: step.opt_state._asdict(), gradients=False)


def math_check(transform: Callable[..., Any] = entropy_cooling) -> jb.Check:
    """Give one real step losses that spread its weights over 16, 4 and 1 candidates."""

    def observed_rate(survivors: jax.Array) -> jax.Array:
        search, params, key = transform(0.1), jnp.zeros(1), jax.random.key(0)
        # The perturbations of one parameter are ±σ·ε, so this keeps the `survivors` largest.
        sizes = jnp.sort(0.03 * abs(jax.random.normal(key, (POPULATION // 2, 1))[:, 0]))
        least = jnp.concatenate([sizes[::-1], -sizes])[survivors - 1] - 1e-6

        def value_fn(theta: jax.Array) -> jax.Array:
            return jnp.where(theta[0] >= least, 0.0, 1e3)

        _, state = search.update(params, search.init(params), params, value_fn=value_fn, key=key)
        return -jnp.log(state.temperature)

    rates = np.asarray(jax.jit(jax.vmap(observed_rate))(np.array([16, 4, 1])))
    passed = np.allclose(rates, [FAST, (FAST + SLOW) / 2, SLOW], atol=1e-5)
    claim = "The rate is 0.05 for uniform weights, 0.001 for one winner, and halfway for four."
    return jb.Check(passed, claim, {"rates": rates})


def mechanism_check(idea: Mapping[str, np.ndarray], baseline: Mapping[str, np.ndarray]) -> jb.Check:
    """Recover the rates from the recorded temperatures, away from the floor."""
    temperature = idea["temperature"].astype(np.float64)
    warm = temperature[:, 1:] > 2 * COLDEST
    rate, entropy = -np.diff(np.log(temperature))[warm], idea["entropy"][:, 1:][warm]
    halfway = abs(rate - (FAST + SLOW) / 2) < (FAST - SLOW) / 10
    high, low, transition = (
        float(np.mean(values)) if values.size else np.nan
        for values in (rate[entropy > 0.7], rate[entropy < 0.3], POPULATION ** entropy[halfway])
    )
    claim = "Training visits both regimes and the transition, each within 10% of its prediction."
    observed = {"high_entropy_rate": high, "low_entropy_rate": low, "transition_size": transition}
    return jb.Check(
        np.allclose([high, low, transition], [FAST, SLOW, 4], rtol=0.1), claim, observed
    )


experiment = jb.Experiment(
    track="tabular",
    model=SmallMLP,
    epochs=125,
    baseline=jb.Arm(
        lambda lr, rate: _probed(lr, lambda entropy: rate),
        {"lr": jb.log(0.1, 1.0), "rate": jb.log(SLOW, FAST)},
        name="fixed_cooling",
    ),
    idea=jb.Arm(
        lambda lr, kappa: _probed(lr, functools.partial(feedback_rate, kappa=kappa)),
        {"lr": jb.log(0.1, 1.0), "kappa": jb.log(10.0, 100.0)},
        name="entropy_cooling",
    ),
    math_check=math_check,
    mechanism_check=mechanism_check,
)

"""Use the reference optimizers in plain optax chains, with no jaxbench engine.

python scripts/compose.py
"""

from typing import Any

import jax
import numpy as np
import optax
from jaxbench.ideas.double_bracket import NarrowMLP, double_bracket
from jaxbench.ideas.entropy_cooling import entropy_cooling
from jaxbench.ideas.predictive_gain import predictive_gain

import jaxbench as jb

CHAINS = {
    "clip, scale_by_adam, predictive_gain": optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.scale_by_adam(),
        predictive_gain(0.01, mirror="entropic"),
    ),
    "adamw, double_bracket": optax.chain(
        optax.adamw(0.01), double_bracket(0.003, integrator="cayley")
    ),
    "entropy_cooling, momentum": optax.chain(entropy_cooling(0.1), optax.trace(0.5)),
}


def train(chain: optax.GradientTransformationExtraArgs, steps: int = 200) -> np.ndarray:
    """The full-batch training loss at each step, on one draw of `tabular`."""
    x, y = jb.Track.named("tabular").draw(np.random.default_rng(0)).train
    model = NarrowMLP(outputs=1)

    def loss(params: Any) -> tuple[jax.Array, Any]:
        outputs, sown = model.apply({"params": params}, x, mutable="intermediates")
        return ((outputs[:, 0] - y) ** 2).mean(), sown["intermediates"]

    def step(carry: Any, key: jax.Array) -> Any:
        params, state = carry
        (value, activations), grads = jax.value_and_grad(loss, has_aux=True)(params)
        extras = {"activations": activations, "value_fn": lambda p: loss(p)[0], "key": key}
        updates, state = chain.update(grads, state, params, **extras)
        return (optax.apply_updates(params, updates), state), value

    params = jax.jit(model.init)(jax.random.key(0), x)["params"]
    keys = jax.random.split(jax.random.key(1), steps)
    return np.asarray(jax.lax.scan(step, (params, chain.init(params)), keys)[1])


if __name__ == "__main__":
    for name, chain in CHAINS.items():
        losses = train(chain)
        print(f"{name}: loss {losses[0]:.3f} -> {losses[-1]:.3f}")

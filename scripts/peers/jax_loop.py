"""What a JAX user would write by hand: one jitted run, called once for each seed."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax

import jaxbench as jb
from jaxbench.engine import jaxprs
from jaxbench.engine.cpu import rewrites


def trainer(name: str, data: Mapping[str, np.ndarray], lr: float) -> Callable[[], list[float]]:
    """A function that trains every seed of `data` and returns the test scores."""
    track = jb.Track.named(name)
    model, optimizer = jb.model(track.model, track.outputs), optax.adam(lr)
    forward: Callable[..., Any] = model.apply
    if jax.default_backend() == "cpu":  # The peer gets the fast form of convolution too.
        forward = jaxprs.rewritten(forward, rewrites.convolve_by_matmul)

    def measure(function: Any, params: Any, x: Any, y: Any) -> Any:
        outputs = forward(params, x)
        return function(outputs[:, 0] if track.outputs == 1 else outputs, y)

    @jax.jit
    def run(seed: Any, own: Mapping[str, Any]) -> Any:
        def step(number: Any, carry: Any) -> Any:
            params, state = carry
            x, y = (own[part][own["order"][number]] for part in ("x0", "y0"))
            grads = jax.grad(measure, argnums=1)(track.loss, params, x, y)
            updates, state = optimizer.update(grads, state)
            return optax.apply_updates(params, updates), state

        def stretch(carry: Any, span: Any) -> Any:
            carry = jax.lax.fori_loop(span[0], span[1], step, carry)
            return carry, measure(track.metric or track.loss, carry[0], own["x1"], own["y1"])

        params = model.init(jax.random.key(seed), own["x0"][:1])
        spans = np.stack([np.append(0, data["marks"][:-1]), data["marks"]], axis=1)
        (params, _), curve = jax.lax.scan(stretch, (params, optimizer.init(params)), spans)
        return own["unit"] * measure(
            track.metric or track.loss, params, own["x2"], own["y2"]
        ), curve

    def train() -> list[float]:
        seeds = range(len(data["unit"]))
        queued = [run(s, {k: v[s] for k, v in data.items() if k != "marks"}) for s in seeds]
        return [float(test) for test, _ in queued]

    return train

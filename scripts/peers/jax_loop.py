"""What a JAX user would write by hand: `jit(vmap(scan))`, or for a large model `jit(scan)`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax

import jaxbench as jb
from jaxbench.engine import convolutions, jaxprs
from peers import work


def trainer(
    name: str, data: Mapping[str, np.ndarray], rate: float
) -> Callable[[int], Callable[[], Any]]:
    """From a number of runs to their training. Steps that do not fill a stretch are left out."""
    track, optimizer, points = work.track(name), optax.adam(rate), len(data["marks"])
    model = jb.model(track.model, track.outputs) if isinstance(track.model, str) else track.model

    def apply(variables: Any, x: Any, train: bool) -> Any:
        return model.apply(variables, x, *[train] * (name == "resnet"), mutable="batch_stats")

    if jax.default_backend() == "cpu":  # XLA's own convolutions would make this peer a straw man.
        apply = jaxprs.rewritten(apply, convolutions.as_patches)

    def measure(function: Any, params: Any, state: Any, x: Any, y: Any, train: bool) -> Any:
        outputs, state = apply({"params": params, **state}, x, train)
        return function(outputs[:, 0] if track.outputs == 1 else outputs, y), state

    def run(key: Any, own: Mapping[str, Any]) -> Any:
        def step(carry: Any, rows: Any) -> Any:
            params, state, moments = carry
            gradient = jax.value_and_grad(measure, argnums=1, has_aux=True)
            (loss, state), grads = gradient(
                track.loss, params, state, own["x0"][rows], own["y0"][rows], True
            )
            updates, moments = optimizer.update(grads, moments)
            return (optax.apply_updates(params, updates), state, moments), loss

        def score(carry: Any, part: int) -> Any:
            x, y = own[f"x{part}"], own[f"y{part}"]
            return (
                own["unit"]
                * measure(track.metric or track.loss, carry[0], carry[1], x, y, False)[0]
            )

        def stretch(carry: Any, order: Any) -> Any:
            carry, losses = jax.lax.scan(step, carry, order)
            return carry, (score(carry, 1), losses)

        state = dict(model.init(key, own["x0"][:1], *[True] * (name == "resnet")))
        params, steps = state.pop("params"), len(own["order"]) // points * points
        order = own["order"][:steps].reshape(points, steps // points, -1)
        carry, recorded = jax.lax.scan(stretch, (params, state, optimizer.init(params)), order)
        return score(carry, 2), recorded

    one, many = jax.jit(run), jax.jit(jax.vmap(run))

    def prepared(runs: int) -> Callable[[], Any]:
        seeds, keys = np.arange(runs) % len(data["unit"]), jax.random.split(jax.random.key(0), runs)
        own = {k: jax.device_put(array)[seeds] for k, array in data.items() if k != "marks"}
        if name in work.LARGE:
            each = [(keys[k], {name: array[k] for name, array in own.items()}) for k in range(runs)]
            return lambda: [test for test, _ in jax.device_get([one(*given) for given in each])]
        return lambda: jax.device_get(many(keys, own))[0]

    return prepared

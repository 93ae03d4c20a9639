"""Solve u' = cos(3t) - u with u(0) = 0, from the equation alone. Does Adam beat SGD?"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxbench as jb


def draw(rng: np.random.Generator) -> jb.Splits:
    train, validation, test = rng.uniform(0, 2, (3, 256, 1))
    return jb.Splits((train, None), (validation, None), (test, None))


def residual(model: Callable, x: jax.Array) -> jax.Array:
    u, slope = jax.jvp(model, (x,), (jnp.ones_like(x),))
    return jnp.mean((slope + u - jnp.cos(3 * x)) ** 2) + jnp.mean(model(0 * x[:1]) ** 2)


track = jb.Track("forced decay", draw, residual, metric_name="residual", epochs=100, batch_size=64)
experiment = jb.Experiment(track, jb.Arm(optax.sgd), jb.Arm(optax.adam))

if __name__ == "__main__":
    print(jb.run(experiment))

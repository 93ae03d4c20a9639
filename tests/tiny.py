"""A linear problem that trains in a moment."""

import jax.numpy as jnp
import optax

import jaxbench as jb

LINEAR = (lambda key, x: jnp.zeros(x.shape[-1]), lambda p, x: x @ p)


def mse(outputs, y):
    return jnp.mean((outputs - y) ** 2)


def sgd(rate, **parts):
    return jb.Arm(optax.sgd, {"learning_rate": [rate]}, **parts)


def draw(rng):
    x = rng.normal(size=(3, 60, 4))
    return jb.Splits(*zip(x, x @ [1, -2, 0.5, 3] + 0.3 * rng.normal(size=(3, 60)), strict=True))


TINY = jb.Track("tiny", draw, mse, model=LINEAR, epochs=2, batch_size=20)

"""Fit a small flax network to a noisy wave."""

import argparse
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

seed = 42

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--activation", choices=["relu", "sin"], default="relu")
parser.add_argument("--lr", type=float, default=0.01)
args = parser.parse_args()

rng = np.random.default_rng(seed)
x = rng.uniform(-3, 3, (2, 256, 1)).astype(np.float32)
y = np.sin(3 * x) + 0.1 * rng.normal(size=x.shape).astype(np.float32)
activation = {"relu": nn.relu, "sin": jax.numpy.sin}[args.activation]
model = nn.Sequential([nn.Dense(32), activation, nn.Dense(1)])
optimizer = optax.adam(args.lr)


@jax.jit
def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    outputs: Any = model.apply(params, x)
    return ((outputs - y) ** 2).mean()


@jax.jit
def step(params: Any, state: Any) -> Any:
    updates, state = optimizer.update(jax.grad(loss)(params, x[0], y[0]), state)
    return optax.apply_updates(params, updates), state


params = jax.jit(model.init)(jax.random.key(seed), x[0])
state = jax.jit(optimizer.init)(params)
for number in range(1, 301):
    params, state = step(params, state)
    if number % 50 == 0:
        print(f"step {number}: held-out mse {loss(params, x[1], y[1]):.5f}")

"""Time a sweep of a `jb.Function` against a hand-written `jit(vmap(train))`, both warm."""

import statistics
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxbench as jb

SEEDS = 16
RATES = np.geomspace(1e-3, 1e-1, 8, dtype=np.float32)


def train(key: jax.Array, lr: float) -> jax.Array:
    """The last loss of a small network, after 2,000 steps of SGD on fresh batches."""

    def loss(weights: list[jax.Array], x: jax.Array) -> jax.Array:
        return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - jnp.sin(x[:, 0])) ** 2)

    def step(weights: list[jax.Array], key: jax.Array) -> tuple[list[jax.Array], jax.Array]:
        value, grads = jax.value_and_grad(loss)(weights, jax.random.normal(key, (32, 8)))
        return jax.tree.map(lambda weight, grad: weight - lr * grad, weights, grads), value

    weights = [jax.random.normal(key, (8, 64)) / 3, jnp.zeros(64)]
    return jax.lax.scan(step, weights, jax.random.split(key, 2000))[1][-1]


def seconds_of(work: Callable[[], object]) -> float:
    """How long a call takes."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    """Print the median ratio of three rounds, after one in which both compile."""
    arm = jb.Function(train, {"lr": jb.log(1e-3, 1e-1)})
    configs = [{"lr": rate} for rate in RATES]
    batched = jax.jit(jax.vmap(train))
    keys = jnp.tile(jax.random.split(jax.random.key(0), SEEDS), len(RATES))
    ratios = []
    for _ in range(4):
        ours = seconds_of(lambda: jb.sweep(jb.Objective("loss"), arm, configs, seeds=SEEDS))
        theirs = seconds_of(lambda: batched(keys, RATES.repeat(SEEDS)).block_until_ready())
        ratios.append(ours / theirs)
    print(f"{len(keys)} runs take {statistics.median(ratios[1:]):.2f} times the hand-written time.")


if __name__ == "__main__":
    main()

"""Does normalising advantages help PPO to swing a pendulum up? In pure JAX, as one function.

jaxbench run scripts/examples/functions/ppo.py
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import jaxbench as jb

WORLDS = 16
HORIZON = 100
MINIBATCHES = 4
PASSES = 4
DISCOUNT = 0.95
TRACE = 0.9
CLIP = 0.2

Params = Any


class Agent(nn.Module):
    """From an observation to a torque's mean and log spread, and the state's value."""

    @nn.compact
    def __call__(self, seen: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The actor and the critic share nothing."""
        small = nn.initializers.normal(0.01)
        mean = nn.Dense(1, kernel_init=small)(nn.tanh(nn.Dense(32)(seen)))
        value = nn.Dense(1)(nn.tanh(nn.Dense(32)(seen)))
        return mean[..., 0], self.param("log_spread", nn.initializers.zeros, ()), value[..., 0]


def act(params: Params, seen: jax.Array) -> Any:
    """What the agent makes of some observations."""
    return Agent().apply(params, seen)


class Steps(NamedTuple):
    """What happened, as `[step, world, ...]`."""

    seen: jax.Array
    torque: jax.Array
    reward: jax.Array


def play(params: Params, key: jax.Array, explore: bool) -> Steps:
    """One episode in each world, from a random angle and speed."""

    def step(state: jax.Array, noise: jax.Array) -> tuple[jax.Array, Steps]:
        angle, speed = state
        seen = jnp.stack([jnp.cos(angle), jnp.sin(angle), speed / 4], axis=-1)
        mean, log_spread, _ = act(params, seen)
        torque = mean + explore * jnp.exp(log_spread) * noise
        from_top = (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi
        reward = -(from_top**2 + 0.1 * speed**2) / 10
        speed = jnp.clip(speed + 0.05 * (15 * jnp.sin(angle) + 3 * jnp.clip(torque, -2, 2)), -8, 8)
        return jnp.stack([angle + 0.05 * speed, speed]), Steps(seen, torque, reward)

    start_key, noise_key = jax.random.split(key)
    start = jax.random.uniform(start_key, (2, WORLDS), minval=-1) * jnp.array([[jnp.pi], [1.0]])
    return jax.lax.scan(step, start, jax.random.normal(noise_key, (HORIZON, WORLDS)))[1]


def log_chance(mean: jax.Array, log_spread: jax.Array, torque: jax.Array) -> jax.Array:
    """The log density of a torque, but for a constant."""
    return -0.5 * ((torque - mean) / jnp.exp(log_spread)) ** 2 - log_spread


def advantages_of(rewards: jax.Array, values: jax.Array) -> jax.Array:
    """Generalised advantage estimates. Time runs out, so the last value stands for the rest."""
    errors = rewards + DISCOUNT * jnp.concatenate([values[1:], values[-1:]]) - values

    def back(later: jax.Array, error: jax.Array) -> tuple[jax.Array, jax.Array]:
        advantage = error + DISCOUNT * TRACE * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros(WORLDS), errors, reverse=True)[1]


def loss(params: Params, batch: tuple[jax.Array, ...], normalise: bool) -> jax.Array:
    """The clipped objective, and the critic's error."""
    seen, torque, old_chance, advantage, target = batch
    mean, log_spread, value = act(params, seen)
    if normalise:
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    ratio = jnp.exp(log_chance(mean, log_spread, torque) - old_chance)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    return 0.5 * jnp.mean((value - target) ** 2) - gain.mean()


def train(key: jax.Array, lr: jax.Array, normalise: bool, epochs: int = 60) -> dict[str, jax.Array]:
    """Train an agent, and score it on two sets of fresh episodes."""
    schedule = optax.linear_schedule(lr, 0.0, epochs * PASSES * MINIBATCHES)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(schedule))

    def learn(state: Params, batch: tuple[jax.Array, ...]) -> tuple[Params, None]:
        params, moments = state
        updates, moments = optimizer.update(jax.grad(loss)(params, batch, normalise), moments)
        return (optax.apply_updates(params, updates), moments), None

    def epoch(state: Params, key: jax.Array) -> tuple[Params, jax.Array]:
        play_key, order_key = jax.random.split(key)
        seen, torque, reward = play(state[0], play_key, explore=True)
        mean, log_spread, value = act(state[0], seen)
        advantage = advantages_of(reward, value)
        columns = seen, torque, log_chance(mean, log_spread, torque), advantage, advantage + value
        shuffle = functools.partial(jax.random.permutation, x=WORLDS)
        worlds = jax.vmap(shuffle)(jax.random.split(order_key, PASSES)).reshape(
            PASSES * MINIBATCHES, -1
        )
        batches = tuple(jnp.moveaxis(column[:, worlds], 1, 0) for column in columns)
        return jax.lax.scan(learn, state, batches)[0], reward.sum(axis=0).mean()

    init_key, train_key, validation_key, test_key = jax.random.split(key, 4)
    params = Agent().init(init_key, jnp.zeros(3))
    state = params, optimizer.init(params)
    (params, _), curve = jax.lax.scan(epoch, state, jax.random.split(train_key, epochs))
    return {
        "val_return": play(params, validation_key, explore=False).reward.sum(axis=0).mean(),
        "test_return": play(params, test_key, explore=False).reward.sum(axis=0).mean(),
        "training_return": curve,
    }


raw = jb.Function(train, {"lr": jb.log(1e-3, 1e-2), "normalise": False}, name="raw advantages")
normalised = jb.Function(train, {"lr": jb.log(1e-3, 1e-2), "normalise": True}, name="normalised")
experiment = jb.Experiment(jb.Objective("test_return", select="val_return"), raw, normalised)

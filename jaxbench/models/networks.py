"""The default model of each built-in track."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.spec import catalog

_UNROLLED = 4


def model(name: str, outputs: int = 1) -> nn.Module:
    """A built-in model as a flax module, to use as a part of your own."""
    module: nn.Module = catalog.resolve("model", name, catalog.MODELS)(outputs)
    return module


class MLP(nn.Module):
    """`depth` ReLU layers over the flattened input."""

    outputs: int
    width: int = 64
    depth: int = 2

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1)
        for _ in range(self.depth):
            x = nn.relu(nn.Dense(self.width)(x))
        return nn.Dense(self.outputs)(x)


class CNN(nn.Module):
    """Two 3x3 convolutions over `[batch, height, width, channels]`, the second with stride 2."""

    outputs: int
    width: int = 16

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(self.width, (3, 3), padding=1)(x))
        x = nn.relu(nn.Conv(2 * self.width, (3, 3), strides=2, padding=1)(x))
        return nn.Dense(self.outputs)(x.reshape(len(x), -1))


class GRU(nn.Module):
    """A GRU over `[batch, time, features]`, read out after the last step.

    The three gates share one matrix product a step, and the inputs are projected all at once.
    """

    outputs: int
    width: int = 32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.width, 3 * self.width)
        recurrent = self.param("recurrent", nn.initializers.lecun_normal(), shape)

        def cell(hidden: jax.Array, driven: jax.Array) -> tuple[jax.Array, None]:
            reset_x, keep_x, new_x = jnp.split(driven, 3, axis=-1)
            reset_h, keep_h, new_h = jnp.split(hidden @ recurrent, 3, axis=-1)
            new = jnp.tanh(new_x + nn.sigmoid(reset_x + reset_h) * new_h)
            return new + nn.sigmoid(keep_x + keep_h) * (hidden - new), None

        driven = nn.Dense(3 * self.width)(x.swapaxes(0, 1))
        start = jnp.zeros((len(x), self.width), driven.dtype)
        # A short loop costs more in its own bookkeeping than in arithmetic.
        last, _ = jax.lax.scan(cell, start, driven, unroll=len(driven) <= _UNROLLED)
        return nn.Dense(self.outputs)(last)


class Transformer(nn.Module):
    """A pre-norm causal transformer from `[batch, time]` tokens to next-token logits."""

    outputs: int
    width: int = 32
    depth: int = 1
    heads: int = 2

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        batch, length = tokens.shape
        positions = self.param("positions", nn.initializers.normal(0.2), (length, self.width))
        x = nn.Embed(self.outputs, self.width)(tokens) + positions[None]
        x = x.reshape(batch * length, self.width)
        past = np.tri(length, dtype=bool)[None, None]
        for _ in range(self.depth):
            mixed = nn.Dense(3 * self.width, use_bias=False)(nn.LayerNorm()(x))
            q, k, v = mixed.reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
            logits = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
            attended = nn.softmax(jnp.where(past, logits, -1e30)) @ v
            x += nn.Dense(self.width)(attended.swapaxes(1, 2).reshape(x.shape))
            x += nn.Dense(self.width)(nn.relu(nn.Dense(2 * self.width)(nn.LayerNorm()(x))))
        return nn.Dense(self.outputs)(nn.LayerNorm()(x)).reshape(batch, length, -1)

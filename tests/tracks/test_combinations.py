"""Random combinations of data, losses, metrics, augmentations and models, against a plain loop.

JAXBENCH_CASES sets how many are tried.
"""

import os

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxbench as jb
from jaxbench.spec.seeds import Seed, Stream
from jaxbench.tracks.order import batch_rows
from jaxbench.tracks.track import draw_data

CASES, RATE, STEPS, BATCH = int(os.environ.get("JAXBENCH_CASES", 6)), 0.003, 5, 8


def absolute(outputs, y):
    return jnp.mean(abs(outputs - y))


def huber(outputs, y):
    return optax.huber_loss(outputs, y, delta=2.0).mean()


def two_headed(outputs, y):
    return jnp.mean(((y - outputs[:, 0]) / jnp.exp(outputs[:, 1])) ** 2 / 2 + outputs[:, 1])


def in_a_dict(outputs, y):
    return jnp.mean((outputs["mean"][:, 0] - y) ** 2)


def through_the_model(model, x, y):
    return jnp.mean((model(x)[:, 0] - y) ** 2)


def root_mean_square(outputs, y):
    return jnp.sqrt(jnp.mean((outputs - y) ** 2))


def median_error(outputs, y):
    return jnp.median(abs(outputs - y) / y)


def doubled(key, x, y):
    return jnp.concatenate([x, x[::-1] / 2]), jnp.concatenate([y, y[::-1]])


def linear(library, start, wrap):
    """A linear layer that starts at `start`, whose last row is its bias."""

    def apply(w, x):
        return wrap(x @ w[:-1] + w[-1])

    if library == "linen":

        class Linen(nn.Module):
            @nn.compact
            def __call__(self, x):
                return apply(self.param("w", lambda _: jnp.asarray(start)), x)

        return Linen()
    if library == "nnx":
        from flax import nnx

        class Nnx(nnx.Module):
            def __init__(self, rngs):
                self.w = nnx.Param(jnp.asarray(start))

            def __call__(self, x):
                return apply(self.w[...], x)

        return Nnx
    if library == "equinox":
        import equinox as eqx

        class Equinox(eqx.Module):
            w: jax.Array

            def __call__(self, x):
                return apply(self.w, x)

        return lambda key: Equinox(jnp.asarray(start))
    return (lambda key, x: jnp.asarray(start)), apply


def track_of(source, x, y, **fields):
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=y)
    if source == "arrays":
        return jb.Track.from_arrays(x, y, **fields)
    if source == "arrays with a test set":
        return jb.Track.from_arrays(x[:50], y[:50], test=(x[50:], y[50:]), **fields)
    if source == "dataset":
        return jb.Track.from_dataset({"x": x, "label": y}, x="x", **fields)
    if source == "groups":
        return jb.Track.from_table(
            frame.assign(g=np.arange(len(y)) ** 2 // 300), "y", group="g", **fields
        )
    if source == "time":
        return jb.Track.from_table(frame.assign(t=-np.arange(len(y))), "y", time="t", **fields)
    return jb.Track.from_table(frame, "y", **fields)


def plain_score(track, seed, x, y, start, wrap, loss, metric, augment):
    """Only the split and the batches' rows come from the kit."""
    draw = draw_data(track, seed)
    train, _, test = (np.asarray(draw.parts[k][0][: draw.size(k)]) for k in range(3))
    x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    mean, spread = (0, 1) if loss is huber else (y[train].mean(), y[train].std())
    scaled = (y - mean) / spread

    def value(function, w, x, y, restore=lambda a: a):
        if function is through_the_model:
            return function(lambda x: x @ w[:-1] + w[-1], x, y)
        outputs = wrap(x @ w[:-1] + w[-1])
        outputs = outputs if function in (two_headed, in_a_dict) else restore(outputs[:, 0])
        return (function or (lambda o, y: jnp.mean((o - y) ** 2)))(outputs, restore(y))

    w = jnp.asarray(start)
    for step in range(STEPS):
        rows = train[batch_rows(seed.keys()[Stream.ORDER], len(train), BATCH, step)]
        batch = (augment or (lambda key, x, y: (x, y)))(None, x[rows], scaled[rows])
        w -= RATE * jax.grad(value, 1)(loss, w, *batch)
    if (metric or loss) in (two_headed, in_a_dict, through_the_model):
        return value(metric or loss, w, x[test], scaled[test])
    return value(metric or loss, w, x[test], scaled[test], lambda a: a * spread + mean)


@pytest.mark.parametrize("number", range(CASES))
@pytest.mark.slow
def test_a_score_is_a_plain_loops(number, monkeypatch):
    rng = np.random.default_rng(number)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    monkeypatch.setenv("JAXBENCH_LAYOUT", pick("loop", "wide"))
    source = pick(
        "arrays", "arrays with a test set", "dataset", "table", "groups", "time", "copies"
    )
    x = rng.normal(size=(64, 3)) * [1, 10, 0.1] + 5
    y = 30 + 4 * x[:, 0] + rng.normal(size=64)
    if source == "copies":
        x[-3:], y[-3:] = x[:3], y[:3]
    loss = pick(None, absolute, huber, two_headed, in_a_dict, through_the_model)
    metric = pick(None, root_mean_square, median_error) if loss in (None, absolute, huber) else None
    metric = pick(metric, metric, through_the_model) if loss is None else metric
    wrap = (lambda outputs: {"mean": outputs}) if loss is in_a_dict else lambda outputs: outputs
    start = 0.3 * rng.normal(size=(4, 1 + (loss is two_headed))).astype(np.float32)
    fields = {name: f for name, f in {"loss": loss, "metric": metric}.items() if f}
    track = track_of(source, x, y, outputs=start.shape[1], steps=STEPS, batch_size=BATCH, **fields)
    model, augment = (
        linear(pick("plain", "linen", "nnx", "equinox"), start, wrap),
        pick(None, doubled),
    )
    arm = jb.Arm(optax.sgd, model=model, augment=augment, accumulate=pick(1, 1, 2))
    found = jb.sweep(track, arm, [{"learning_rate": RATE}], seeds=2).test[0]
    expected = [
        plain_score(track, Seed(0, k), x, y, start, wrap, loss, metric, augment) for k in range(2)
    ]
    np.testing.assert_allclose(found, expected, rtol=2e-4)

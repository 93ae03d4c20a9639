"""Scores from real training on a fine grid of two knobs, for many seeds."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

import jaxbench as jb

SEEDS = 160
_PILOT_SEEDS, _HOPELESS = 3, 1.8
"""A cell that is this many times worse than the best on the first seeds only repeats them."""


def sgd_decay(lr: float, knob: float) -> Any:
    """SGD with weight decay."""
    return optax.chain(optax.add_decayed_weights(knob), optax.sgd(lr))


def noisy_adam(lr: float, knob: float) -> Any:
    """Adam on gradients that are scaled by random factors of spread `knob`."""

    def update(grads: Any, state: Any, params: Any, *, key: Any, **_: Any) -> Any:
        leaves, tree = jax.tree.flatten(grads)
        scales = 1 + knob * jax.random.normal(key, (len(leaves),))
        return jax.tree.unflatten(tree, [leaf * scales[k] for k, leaf in enumerate(leaves)]), state

    noise = optax.GradientTransformationExtraArgs(optax.identity().init, update)  # type: ignore[arg-type]
    return optax.chain(noise, optax.adam(lr))


def _ill_conditioned(rng: np.random.Generator) -> jb.Splits:
    x = rng.normal(size=(3, 200, 20)) * np.geomspace(1, 0.03, 20)
    y = x.sum(axis=-1) + 0.1 * rng.normal(size=(3, 200))
    return jb.Splits((x[0], y[0]), (x[1], y[1]), (x[2], y[2]))


def narrow_tabular(width: int) -> jb.Track:
    """`tabular` with a narrower MLP, which trains several times faster."""
    return dataclasses.replace(
        jb.Track.named("tabular"), model=jb.model("mlp_tiny").clone(width=width)
    )


def _least_squares() -> jb.Track:
    """Little noise, and SGD improves with its step size right up to divergence."""
    return jb.Track(
        "least squares",
        _ill_conditioned,
        lambda outputs, targets: optax.squared_error(outputs, targets).mean(),
        model=(lambda key: jax.numpy.zeros((20, 1)), lambda weights, x: x @ weights),
        epochs=10,
    )


def _decades(low: int, high: int, each: int) -> np.ndarray:
    return np.logspace(low, high, (high - low) * each + 1)


RECIPES: dict[str, tuple[Callable[..., Any], np.ndarray, np.ndarray]] = {
    "adamw": (
        lambda lr, knob: optax.adamw(lr, weight_decay=knob),
        _decades(-4, 0, 10),
        _decades(-3, 1, 4),
    ),
    "sgd_decay": (sgd_decay, _decades(-3, 1, 10), _decades(-4, 0, 4)),
    "momentum": (
        lambda lr, knob: optax.sgd(lr, 1 / (1 + knob)),
        _decades(-3, 1, 10),
        _decades(-2, 1, 6),
    ),
    # Training is chaotic, so each trial is a new draw. On a coarse grid the arm with one knob would
    # look the same cells up again, and lose to the other for that alone.
    "noise": (noisy_adam, _decades(-3, 0, 60), _decades(-4, 1, 1)),
    "cliff": (lambda lr, knob: optax.sgd(lr), _decades(-3, 2, 60), np.ones(1)),
    "rmsprop": (
        lambda lr, knob: optax.rmsprop(lr, eps=knob),
        _decades(-4, 0, 10),
        _decades(-6, 0, 2),
    ),
}
"""Each table's optimizer, step sizes and values of its second knob."""


def build(name: str, path: Path) -> None:
    """Train a table and save it: `lr`, `knob`, and `validation` and `test` by both and by seed."""
    optimizer, rates, knobs = RECIPES[name]
    track, arm = _least_squares() if name == "cliff" else narrow_tabular(16), jb.Arm(optimizer)
    configs = [{"lr": lr, "knob": knob} for lr in rates for knob in knobs]
    pilot = jb.sweep(track, arm, configs, seeds=_PILOT_SEEDS)
    middling = np.median(np.nan_to_num(pilot.validation, nan=np.inf), axis=1)
    wanted = np.flatnonzero((middling < _HOPELESS * middling.min()) | (name == "cliff"))
    whole = jb.sweep(track, arm, [configs[row] for row in wanted], seeds=SEEDS)
    scores: dict[str, Any] = {}
    for split in ("validation", "test"):
        values = getattr(pilot, split)[:, np.arange(SEEDS) % _PILOT_SEEDS]
        values[wanted] = getattr(whole, split)
        scores[split] = values.T.reshape(SEEDS, len(rates), len(knobs))
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, lr=rates, knob=knobs, **scores)

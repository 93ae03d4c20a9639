"""Whether a user's loss depends on the units of its targets."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.spec import knobs


@functools.lru_cache(64)
def is_scale_free(
    loss: Callable[..., Any], shape: tuple[int, ...], sample: tuple[float, ...] = ()
) -> bool | None:
    """Whether standardising targets of this shape only multiplies the loss by a constant.

    That holds for squared, absolute and quantile errors. A Huber or Poisson loss was written for
    the targets' own units, and would become another loss. It is None for a loss that takes other
    outputs than one array like the targets, such as a mean and a spread. A `sample` of the
    real targets shows a threshold at their own scale, or a value that the loss treats apart.
    """
    if knobs.calls_model(loss):
        return None
    rng = np.random.default_rng(0)
    sizes = np.array([0.01, 1, 100]).reshape(3, 1, 1, *[1] * len(shape))
    pairs = sizes * rng.normal(size=(3, 2, 7, *shape))
    if sample:
        spread = np.std(sample) or 1.0
        y = np.resize(sample, (7, *shape))
        sizes = np.concatenate([sizes, np.full_like(sizes[:1], spread)])
        pairs = np.concatenate([pairs, [[y + 3 * spread * rng.normal(size=y.shape), y]]])
    try:
        with jax.ensure_compile_time_eval():
            noise = {name: jax.random.key(0) for name in knobs.score_receiver("", loss).supplied}
            before, after = (
                np.array([float(loss(*jnp.asarray(pair, np.float32), **noise)) for pair in version])
                for version in (pairs, 4 * (pairs + 3 * sizes))
            )
    except Exception:
        return None
    if not (np.isfinite([before, after]).all() and np.all(before > 0)):
        return False
    return bool(np.allclose(after / before, after[0] / before[0], rtol=1e-3))


def needs_own_units(loss: Callable[..., Any], y: np.ndarray) -> bool:
    """Whether the targets `y` must reach a user's loss without being standardised.

    If the loss cannot be tried, that is assumed for counts and for shares, since a likelihood for
    them has no meaning on other numbers.
    """
    sample = np.quantile(y, np.linspace(0, 1, 7), method="nearest")
    is_narrow = abs(sample).max() > 1e3 * sample.std()  # In 32 bits, such targets show only noise.
    is_free = is_scale_free(loss, y.shape[1:], () if is_narrow else tuple(sample))
    if is_free is not None:
        return not is_free
    return bool(y.min() >= 0 and (y.max() <= 1 or np.all(y == y.round())))

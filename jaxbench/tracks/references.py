"""Simple predictors that a trained model should beat: `(train_x, train_y, test_x) -> outputs`."""

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import jax
import numpy as np

from jaxbench.tracks.source import Tree, rows_of

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Predictor: TypeAlias = Callable[[Tree, Tree, Tree], Tree]

_CONTEXT = 4
"""How many recent tokens the linear language model sees."""

_MOST_CLASSES = 500
"""With more, fitting a linear classifier takes longer than many runs."""


def _flat(x: Tree) -> np.ndarray:
    return np.hstack([a.reshape(len(a), -1) for a in jax.tree.leaves(x)], dtype=np.float64)


def _mean(x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(y.mean(axis=0, dtype=np.float64), (rows_of(test_x), *y.shape[1:]))


def _least_squares(x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> np.ndarray:
    centre = _flat(x).mean(axis=0)
    centred = _flat(x) - centre
    # The cut-off discards directions that are collinear up to float32 rounding.
    weights = np.linalg.lstsq(centred, _flat(y - y.mean(axis=0)), rcond=1e-6)[0]
    return _mean(x, y, test_x) + ((_flat(test_x) - centre) @ weights).reshape(-1, *y.shape[1:])


def _log_frequencies(classes: int, labels: np.ndarray) -> np.ndarray:
    counts = np.bincount(labels.ravel(), minlength=classes) + 0.5
    return np.log(counts / counts.sum())


def _prior(classes: int, x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(_log_frequencies(classes, y), (rows_of(test_x), *y.shape[1:], classes))


def _fit_logistic(
    classes: int, x: "np.ndarray | csr_matrix", y: np.ndarray, test_x: "np.ndarray | csr_matrix"
) -> np.ndarray:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    logits = np.tile(_log_frequencies(classes, y), (test_x.shape[0], 1))
    if len(np.unique(y)) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(tol=1e-3).fit(x, y)
        logits[:, model.classes_] = np.log(model.predict_proba(test_x) + 1e-30)
    return logits


def _logistic(classes: int, x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> np.ndarray:
    return _fit_logistic(classes, _flat(x), y, _flat(test_x))


def _recent_tokens(classes: int, tokens: np.ndarray) -> "csr_matrix":
    """For each position, a sparse one-hot code of the last few tokens."""
    from scipy import sparse

    padded = np.pad(tokens, ((0, 0), (_CONTEXT - 1, 0)), constant_values=classes)
    windows = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT, axis=1)
    columns = (windows + (classes + 1) * np.arange(_CONTEXT)).ravel()
    starts = np.arange(0, len(columns) + 1, _CONTEXT)
    shape = (tokens.size, (classes + 1) * _CONTEXT)
    return sparse.csr_matrix((np.ones(len(columns)), columns, starts), shape=shape)


def _token_logistic(classes: int, x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> np.ndarray:
    rows = max(1, 30_000 // x.shape[1])
    features = _recent_tokens(classes, x[:rows])
    logits = _fit_logistic(classes, features, y[:rows].ravel(), _recent_tokens(classes, test_x))
    return logits.reshape(*test_x.shape, classes)


def _reproduces_inputs(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether the targets are the inputs, rescaled. A linear model then has no bottleneck."""
    if not isinstance(x, np.ndarray) or x.size != y.size or x[0].size == 1:
        return False
    a, b = (_flat(values[:256]) - _flat(values[:256]).mean(axis=0) for values in (x, y))
    lengths = np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0)
    return bool(np.all((a * b).sum(axis=0) >= (1 - 1e-6) * lengths))


def defaults(x: Tree, y: np.ndarray, outputs: int) -> dict[str, Predictor]:
    """The constant and linear predictors that suit such examples; none if nothing does.

    If all inputs or all targets are alike, a constant is the answer, and no model can beat it.
    """
    if any(all((a == a[0]).all() for a in jax.tree.leaves(part)) for part in (x, y)):
        return {}
    if y.dtype.kind == "f" or outputs == 1:
        fits = outputs == (y.shape[-1] if y.ndim > 1 else 1)
        linear = {} if _reproduces_inputs(x, y) else {"linear": _least_squares}
        return {"constant": _mean, **linear} if fits else {}
    predictors: dict[str, Predictor] = {"constant": functools.partial(_prior, outputs)}
    if outputs > _MOST_CLASSES:
        return predictors
    if y.ndim == 1:
        predictors["linear"] = functools.partial(_logistic, outputs)
    elif (
        y.ndim == 2
        and getattr(x, "shape", ()) == y.shape
        and x.dtype.kind == "i"
        and x.max() < outputs
    ):
        predictors["linear"] = functools.partial(_token_logistic, outputs)
    return predictors

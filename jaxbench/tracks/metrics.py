"""Losses and metrics. Each takes NumPy or JAX arrays, so references need no compilation."""

from typing import Any


def squared_error(outputs: Any, targets: Any) -> Any:
    """The mean squared error."""
    return ((outputs - targets) ** 2).mean()


def accuracy(logits: Any, labels: Any) -> Any:
    """The share of labels whose logit is the largest."""
    return (logits.argmax(axis=-1) == labels).mean()


def cross_entropy(logits: Any, labels: Any) -> Any:
    """The mean negative log-likelihood of `labels`, in nats."""
    xp = logits.__array_namespace__()
    logits = logits - logits.max(axis=-1, keepdims=True)
    classes = xp.broadcast_to(xp.arange(logits.shape[-1]), logits.shape)
    picked = xp.where(labels[..., None] == classes, logits, 0).sum(axis=-1)
    return (xp.log(xp.exp(logits).sum(axis=-1)) - picked).mean()

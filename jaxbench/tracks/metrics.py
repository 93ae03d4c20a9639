"""Losses and metrics. Each takes NumPy or JAX arrays, so references need no compilation."""

from jaxbench.spec.counters import Array, namespace


def squared_error(outputs: Array, targets: Array) -> Array:
    """The mean squared error."""
    return ((outputs - targets) ** 2).mean()


def accuracy(logits: Array, labels: Array) -> Array:
    """The share of labels whose logit is the largest."""
    return (logits.argmax(axis=-1) == labels).mean()


def cross_entropy(logits: Array, labels: Array) -> Array:
    """The mean negative log-likelihood of `labels`, in nats. They may be shares, as from mixup."""
    xp = namespace(logits)
    logits = logits - logits.max(axis=-1, keepdims=True)
    if labels.ndim == logits.ndim:
        picked = (labels * logits).sum(axis=-1)
    else:
        classes = xp.broadcast_to(xp.arange(logits.shape[-1]), logits.shape)
        picked = xp.where(labels[..., None] == classes, logits, 0).sum(axis=-1)
    return (xp.log(xp.exp(logits).sum(axis=-1)) - picked).mean()


def is_built_in(function: object) -> bool:
    """Whether `function` is one of these. Each is a mean over examples, so it can go by blocks."""
    return any(function is built_in for built_in in (squared_error, accuracy, cross_entropy))

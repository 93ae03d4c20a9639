"""What this process has traced and compiled lately."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax

T = TypeVar("T")

_MOST = 256
_remembered: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.Lock()


def settings() -> Hashable:
    """JAX's settings in this thread, on which any traced or compiled program may depend."""
    return repr(list(jax.config.values.values()))


def recall(key: Hashable, make: Callable[[], T], spoilt: Callable[[T], bool] | None = None) -> T:
    """The remembered value for `key`. If there is none, or it is `spoilt`, `make` gives one."""
    with _lock:
        value: T | None = _remembered.pop(key, None)
    if value is None or (spoilt and spoilt(value)):
        value = make()
    with _lock:
        _remembered[key] = value
    trim(_MOST)
    return value


def trim(most: int) -> None:
    """Forget all but the `most` values that were used last."""
    with _lock:
        while len(_remembered) > most:
            _remembered.popitem(last=False)

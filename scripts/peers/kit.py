"""jaxbench itself as a contender. With no choices changed, any release can run this."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import jax
import optax

import jaxbench as jb
from peers import work


def trainer(
    name: str, rate: float, changes: Mapping[str, Any]
) -> Callable[[int], Callable[[], Any]]:
    """From a number of runs to their sweep, under the engine's choices with `changes`."""
    track = work.track(name)

    def train(runs: int) -> Any:
        with contextlib.ExitStack() as stack:
            if changes:
                from jaxbench.engine import choices

                for kind in ("CPU", "ACCELERATOR"):
                    changed = dataclasses.replace(getattr(choices, kind), **changes)
                    stack.enter_context(mock.patch.object(choices, kind, changed))
            return jb.sweep(track, jb.Arm(optax.adam), [{"learning_rate": rate}], seeds=runs).test

    return lambda runs: lambda: train(runs)


def share_outside_device(train: Callable[[], Any]) -> float:
    """The share of a sweep's time in which no device call is under way. Each is waited for."""
    from jaxbench.engine.batching import Executable

    spans, call = [], Executable.__call__

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = jax.block_until_ready(call(*arguments))
        spans.append((started, time.perf_counter()))
        return result

    with mock.patch.object(Executable, "__call__", timed):
        started = covered = time.perf_counter()
        train()
        total, inside = time.perf_counter() - started, 0.0
    for begin, end in sorted(spans):
        inside, covered = inside + max(0, end - max(begin, covered)), max(covered, end)
    return 1 - inside / total

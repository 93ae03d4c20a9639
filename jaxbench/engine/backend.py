"""The hardware at hand, and how much work to give it at once."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxbench.spec.errors import InputError

CPU_CALL_FLOPS = 1e11
"""About a second of one core. It bounds what a kill loses and how long Ctrl-C takes."""

_ACCELERATOR_CALL_FLOPS = 3e13
_ACCELERATOR_STEP_FLOPS = 1e10  # A wider step would fill the card, so padding would cost time.
_STEP_OVERHEAD_FLOPS = 1e6
_CPU_CHUNK_BYTES = 64e6


class Plan(NamedTuple):
    """The runs that each device takes in one call, and the steps that one call advances them."""

    slots: int
    segment: int


@dataclasses.dataclass(frozen=True)
class Backend:
    """This process's devices.

    Attributes:
        devices: Each call is split over all of them.
        cores: The CPU cores that the process may use.
        memory: Bytes for one call: a device's memory, or on a CPU the machine's.
        vectorise: Whether a device's runs go side by side (`vmap`) or one after another. A CPU
            core is as fast without `vmap`, compiles sooner, and can skip unused slots.
    """

    devices: tuple[Any, ...]
    cores: int
    memory: int
    vectorise: bool

    @property
    def on_cpu(self) -> bool:
        """Whether the devices are CPUs."""
        return bool(self.devices[0].platform == "cpu")

    @property
    def workers(self) -> int:
        """Calls in flight. XLA runs CPU calls from different threads on different cores."""
        return max(1, self.cores // len(self.devices)) if self.on_cpu else 1

    def plan(self, steps: int, step_flops: int, held_bytes: int, working_bytes: int) -> Plan:
        """Size a call, from one run's length, cost, inputs and state, and working memory."""
        step = step_flops + _STEP_OVERHEAD_FLOPS
        if self.vectorise:
            fit = self.memory / 4 / (held_bytes + working_bytes)
            slots = int(max(1, min(128, fit, _ACCELERATOR_STEP_FLOPS / step)))
            call = _ACCELERATOR_CALL_FLOPS
        else:
            call = CPU_CALL_FLOPS
            slots = int(max(1, min(32, _CPU_CHUNK_BYTES / held_bytes, call / (step * steps))))
        return Plan(slots, int(max(1, min(steps, call / (step * slots)))))

    def calls_that_fit(self, device_bytes: int) -> int:
        """How many calls that need `device_bytes` on each device can be in memory at once."""
        needed = device_bytes * (len(self.devices) if self.on_cpu else 1)
        if needed > 0.9 * self.memory:
            raise too_large(f"needs about {needed / 1e9:.1f} GB of {self.memory / 1e9:.1f} GB")
        return max(1, int(0.6 * self.memory / max(needed, 1)))


def too_large(how: str) -> InputError:
    """The error for a run that does not fit in memory."""
    return InputError(
        f"One run does not fit in memory: it {how}. Use a smaller model or batch, fewer epochs "
        "or smaller probes."
    )


def _cgroup_limit(name: str) -> list[int]:
    """The numbers in a container's limit file; none if there is no limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _cgroup_limit("cpu.max")
    return max(1, min(cores or 1, -(-quota[0] // quota[1]) if quota else cores or 1))


def detect() -> Backend:
    """Look at the machine."""
    import psutil

    devices = tuple(jax.local_devices())
    on_cpu = devices[0].platform == "cpu"
    memory = min([psutil.virtual_memory().total, *_cgroup_limit("memory.max")])
    if not on_cpu:
        memory = (devices[0].memory_stats() or {}).get("bytes_limit", memory)
    return Backend(devices, _cores(), memory, vectorise=not on_cpu)

"""Where runs are sent: this machine, any `concurrent.futures.Executor`, or a submitit executor."""

import contextlib
import itertools
import os
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias

from jaxbench.scripts.dask_pool import DaskPool
from jaxbench.scripts.execute import ProcessEnd, RunOrder, execute
from jaxbench.scripts.script import Local
from jaxbench.scripts.submitit_pool import SubmititPool
from jaxbench.spec.errors import InputError, listing
from jaxbench.spec.model import comes_from

Submit: TypeAlias = Callable[[RunOrder], "Future[ProcessEnd]"]


def _among_those_given(entries: Sequence[str]) -> Sequence[str]:
    """The GPUs that these entries mean, if the user may use only some of the machine's.

    They are named as the machine names them, or else counted from 0 among those given.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    given = [gpu.strip() for gpu in (visible or "").split(",") if gpu.strip()]
    named = {gpu for entry in entries for gpu in entry.split(",")}
    if visible is None or named <= set(given):
        return entries
    by_number = {str(number): gpu for number, gpu in enumerate(given)}
    if not named <= by_number.keys():
        raise InputError(
            f"CUDA_VISIBLE_DEVICES is {visible!r}, and gpus names others: "
            f"{listing(sorted(named))}. "
            "Name only those that you were given."
        )
    return [",".join(by_number[gpu] for gpu in entry.split(",")) for entry in entries]


@contextlib.contextmanager
def _local(local: Local) -> Iterator[Submit]:
    """Each thread only waits for one run's process, and holds one entry of `gpus` meanwhile."""
    entries = _among_those_given(list(map(str, local.gpus)))
    slots = [{"CUDA_VISIBLE_DEVICES": entry} for entry in entries] or [{}]
    free: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for slot in itertools.islice(itertools.cycle(slots), local.workers):
        free.put(slot)

    def on_a_slot(request: RunOrder) -> ProcessEnd:
        variables = free.get()
        try:
            return execute(request, variables)
        finally:
            free.put(variables)

    threads = ThreadPoolExecutor(local.workers, "jaxbench-run")
    try:
        yield lambda request: threads.submit(on_a_slot, request)
    finally:
        threads.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _through(pool: DaskPool | SubmititPool) -> Iterator[Submit]:
    with contextlib.closing(pool):
        yield pool.submit


def opened(executor: object, is_kept: bool) -> contextlib.AbstractContextManager[Submit]:
    """A function that sends runs to `executor`. An executor that the user made stays open.

    `is_kept` says that the runs' folder is the user's own, and no temporary one.
    """
    if executor is None or isinstance(executor, Local):
        return _local(executor or Local())
    if comes_from("submitit", executor):
        return _through(SubmititPool(executor, is_kept))
    if hasattr(executor, "get_executor"):
        return _through(DaskPool(executor))
    if not hasattr(executor, "submit"):
        raise InputError(
            f"executor is a {type(executor).__name__}. Give jb.Local(workers=N), a "
            "concurrent.futures.Executor, a Dask client or a submitit executor."
        )
    return contextlib.nullcontext(lambda request: executor.submit(execute, request))

"""Runs as Dask's tasks."""

import contextlib
import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError
from typing import Any

from jaxbench.scripts.execute import ProcessEnd, RunOrder, execute
from jaxbench.spec.errors import MachineError

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_GONE = (
    "Dask's scheduler is gone. With the same --out, the command carries on from the finished runs."
)


def _as_task(request: RunOrder, users_limits: Mapping[str, str | None]) -> ProcessEnd:
    """Dask's nanny holds its worker's libraries to one thread, which is not meant for a script."""
    restored = {name: limit for name, limit in users_limits.items() if os.environ.get(name) == "1"}
    return execute(request, restored)


class DaskPool:
    """A client that loses its scheduler tries to reconnect, then closes, and settles no future."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False)
        self._futures: set[Future[ProcessEnd]] = set()
        self._stop = threading.Event()
        threading.Thread(target=self._watch, name="jaxbench-dask", daemon=True).start()

    @property
    def _is_gone(self) -> bool:
        return self._client.status in ("closing", "closed")

    def submit(self, request: RunOrder) -> Future[ProcessEnd]:
        """The run's outcome."""
        limits = {name: os.environ.get(name) for name in _THREAD_LIMITS}
        try:
            future: Future[ProcessEnd] = self._executor.submit(_as_task, request, limits)
        except Exception:
            if self._is_gone:
                raise MachineError(_GONE) from None
            raise
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def close(self) -> None:
        """Stop watching. The client stays open."""
        self._stop.set()

    def _watch(self) -> None:
        while not self._stop.wait(0.2):
            for future in list(self._futures) if self._is_gone else ():
                with contextlib.suppress(InvalidStateError):
                    future.set_exception(MachineError(_GONE))

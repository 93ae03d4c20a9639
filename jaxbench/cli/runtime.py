"""Process-wide JAX settings, which the command line makes and the library never does."""

import os
import stat
import warnings
from pathlib import Path

from jaxbench.spec.errors import InputError

CACHE_BYTES = 500_000_000
_ADDRESS = "JAX_COORDINATOR_ADDRESS"
_COUNT = "JAX_NUM_PROCESSES"
_RANK = "JAX_PROCESS_ID"


def cache_folder() -> Path | None:
    """A folder that only this user can write to, since a cached program is code that they run."""
    chosen = os.environ.get("JAXBENCH_CACHE")
    if chosen == "off":
        return None
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(chosen) if chosen else base / "jaxbench"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # With no usable home there is simply no cache.
        return None
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or shared):
        warnings.warn(
            f"Others can write to {folder}, so it is not used as a compile cache. "
            "Make it private with chmod 700, or set JAXBENCH_CACHE to another folder or to off.",
            stacklevel=1,
        )
        return None
    return folder


def _mend(cache: Path) -> None:
    """Delete each entry that a kill left without its time of use. JAX could add no others."""
    names = set(os.listdir(cache))
    for name in names:
        if name.endswith("-cache") and name.removesuffix("-cache") + "-atime" not in names:
            (cache / name).unlink(missing_ok=True)


def _join_job() -> None:
    import jax

    address, count, rank = (os.environ.get(name) for name in (_ADDRESS, _COUNT, _RANK))
    try:
        if address and count and rank:
            jax.distributed.initialize(
                address,
                int(count),
                int(rank),
                coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or address,
                cluster_detection_method="deactivate",
            )
        else:
            jax.distributed.initialize()
    except ValueError as error:
        raise InputError(
            f"Cannot join a distributed job ({error}). Launch it with srun or mpirun, or set "
            f"{_ADDRESS}, {_COUNT} and {_RANK}."
        ) from None


def start(distributed: bool) -> bool:
    """Set JAX up. Returns whether this is the process that shows the report."""
    import jax

    has_cache = jax.config.values["jax_compilation_cache_dir"]
    folder = None if has_cache else cache_folder()
    if folder:
        _mend(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if distributed:
        _join_job()
    return not distributed or jax.process_index() == 0

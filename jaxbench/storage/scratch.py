"""Temporary folders. Those that a killed command left are removed by the next."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from jaxbench.spec.errors import MachineError, explained

_CONTENTS = "files"


def home() -> Path:
    """The folder that holds all of this user's temporary folders, while there are any."""
    return Path(tempfile.gettempdir()).resolve() / f"jaxbench-{os.getuid()}"


def remove(top: Path) -> None:
    """Remove a folder that jaxbench made, whatever modes a run has left on its parts."""
    shutil.rmtree(top, ignore_errors=True)
    if top.is_symlink() or not top.exists():
        return
    for parent, names, _ in os.walk(top):
        for inner in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
    shutil.rmtree(top, ignore_errors=True)


def _is_private(place: Path) -> bool:
    status = place.lstat()
    return status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | stat.S_IRWXU


def remove_abandoned() -> None:
    """Remove the temporary folders whose commands are gone."""
    with contextlib.suppress(OSError):
        for contents in home().glob(f"*/{_CONTENTS}") if _is_private(home()) else ():
            with contextlib.suppress(OSError), _in_use(contents.parent):
                remove(contents.parent)
        home().rmdir()


@contextlib.contextmanager
def _in_use(place: Path) -> Iterator[None]:
    """Mark a folder as in use, or raise if it is. Any thread may end this, unlike a lock."""
    descriptor = os.open(place, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _made() -> Path:
    while True:  # Another command may remove the home in between, since it is empty.
        with contextlib.suppress(FileExistsError):
            home().mkdir(mode=stat.S_IRWXU)
            home().chmod(stat.S_IRWXU)
        with contextlib.suppress(FileNotFoundError):
            if not _is_private(home()):
                raise MachineError(f"{home()} is not yours alone. Remove it, or set TMPDIR.")
            return Path(tempfile.mkdtemp(dir=home()))


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """An empty folder that only this user can read, and that is gone afterwards."""
    with contextlib.ExitStack() as stack:
        with explained(f"make a folder in {home().parent}"):
            place = _made()
            stack.callback(remove_abandoned)
            stack.enter_context(_in_use(place))
            stack.callback(remove, place)
            (place / _CONTENTS).mkdir()
        yield place / _CONTENTS


def remove_with(owner: object, stack: contextlib.ExitStack) -> None:
    """Keep the folders that `stack` has opened for as long as `owner` lives."""
    weakref.finalize(owner, stack.pop_all().close)

"""The system calls that keep a run's writes from the user's files. Neither way needs root.

The supervisor calls these in the run's process, just before the command starts. So this module
imports nothing of jaxbench, and little else.
"""

import ctypes
import os
import sys

_NEW_MOUNTS = 0x0002_0000
_NEW_USERS = 0x1000_0000

_BIND = 0x1000
_RECURSIVE = 0x4000
_SLAVE = 0x8_0000

_MOUNT_SETATTR = 442
_FROM_HERE = -100
_WHOLE_TREE = 0x8000
_READ_ONLY = 1

_LANDLOCK_CREATE = 444
_LANDLOCK_ADD_RULE = 445
_LANDLOCK_RESTRICT = 446
_NO_NEW_PRIVILEGES = 38

_FILE_WRITES = 1 << 1 | 1 << 14
"""Writing and truncating."""
_ALL_WRITES = _FILE_WRITES | sum(1 << bit for bit in range(4, 14))
"""Those, and making, moving and removing entries of every kind."""


def _call(function: str, *arguments: object) -> int:
    """Call the C library, and raise if that fails."""

    def converted(argument: object) -> object:
        if isinstance(argument, str):
            return os.fsencode(argument)
        return ctypes.c_long(argument) if isinstance(argument, int) else argument

    library = ctypes.CDLL(None, use_errno=True)
    result: int = getattr(library, function)(*map(converted, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def _packed(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(8, sys.byteorder) for number in numbers)


def _enter_namespace() -> None:
    """Take a private table of mounts. An ordinary user keeps their own id in it."""
    user = os.geteuid()
    group = os.getegid()
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:
        _call("unshare", _NEW_MOUNTS | _NEW_USERS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _call("mount", None, "/", None, _RECURSIVE | _SLAVE, None)


def mount(machine: str, overlays: list[tuple[str, str]], binds: list[tuple[str, str]]) -> None:
    """Make mounts that only this process and its descendants see.

    Args:
        machine: An empty folder, which comes to show the whole machine, for reading only.
        overlays: Each layer's folder, which holds `lower`, `upper` and `work`, and where it shows.
        binds: Each folder, and where it also shows.
    """
    _enter_namespace()
    _call("mount", "/", machine, None, _BIND | _RECURSIVE, None)
    attributes = _packed(_READ_ONLY, 0, 0, 0)
    _call("syscall", _MOUNT_SETATTR, _FROM_HERE, machine, _WHOLE_TREE, attributes, len(attributes))
    for layer, place in overlays:
        os.chdir(layer)  # The options could not hold a path with a comma or a colon.
        options = "lowerdir=lower,upperdir=upper,workdir=work,userxattr,volatile"
        _call("mount", "overlay", place, "overlay", 0, options)
    for folder, place in binds:
        _call("mount", folder, place, None, _BIND | _RECURSIVE, None)


def can_deny_writes() -> bool:
    """Whether the kernel has a Landlock that can also deny truncating a file."""
    try:
        return sys.platform == "linux" and _call("syscall", _LANDLOCK_CREATE, None, 0, 1) >= 3
    except OSError:
        return False


def _all_but(denied: list[str], folder: str = "/") -> list[str]:
    """The largest parts of `folder` that hold nothing denied. Landlock can only allow."""
    parts = []
    for path in (os.path.join(folder, name) for name in os.listdir(folder)):
        if path in denied or os.path.islink(path):
            continue
        if not any(denied_path.startswith(f"{path}/") for denied_path in denied):
            parts.append(path)
        elif os.access(path, os.R_OK):
            parts += _all_but(denied, path)
    return parts


def deny_writes(denied: list[str], allowed: list[str]) -> None:
    """Keep this process and its descendants from changing `denied`, but for `allowed` within it."""
    rules = _call("syscall", _LANDLOCK_CREATE, _packed(_ALL_WRITES), 8, 0)
    for path in [*_all_but(denied), *allowed]:
        try:
            place = os.open(path, os.O_PATH)
        except OSError:  # It has gone, or is not ours to see.
            continue
        rights = _ALL_WRITES if os.path.isdir(path) else _FILE_WRITES
        rule = _packed(rights) + place.to_bytes(4, sys.byteorder)
        _call("syscall", _LANDLOCK_ADD_RULE, rules, 1, rule, 0)
        os.close(place)
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("syscall", _LANDLOCK_RESTRICT, rules, 0)

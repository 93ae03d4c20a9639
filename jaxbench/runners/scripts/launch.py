"""Getting a `Script` ready to run, and refusing one that could not give a sound result."""

import inspect
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from jaxbench.runners.scripts import guards, placeholders
from jaxbench.runners.scripts.execute import Launch
from jaxbench.runners.scripts.script import Script
from jaxbench.runners.scripts.snapshot import CODE, SETTINGS, FrozenScript, Snapshot, is_not_source
from jaxbench.runners.scripts.store import RunStore, digest
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.spec.runner import RunnerOptions

_CLASS_ID = re.compile(rb"\x8c\x20[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}")
"""Cloudpickle gives each class a random id, which says nothing of what the function computes."""

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def _pickled(function: Callable[..., Any], origin: Path) -> bytes:
    """A function in the user's folder is imported from the run's copy. Others go by value."""
    module = inspect.getmodule(getattr(function, "func", function))
    file = getattr(module, "__file__", None)
    name = module.__name__ if module else "__main__"
    in_folder = file and Path(file).resolve().with_suffix("") == origin.joinpath(*name.split("."))
    by_value = file and name != "__main__" and errors.is_users(file) and not in_folder
    try:
        if by_value:
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        raise InputError(
            f"The function cannot be sent to another process ({errors.summary(error)}). Have it "
            "open its own files and connections, rather than use those that are already open."
        ) from None
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)


def _files_named(script: Script, origin: Path) -> list[Path]:
    """The code and the settings that the command names."""
    paths = (Path(os.path.normpath(origin / word.rpartition("=")[2])) for word in script.words)
    return [path for path in paths if path.suffix in CODE | SETTINGS and os.path.isfile(path)]


def code_named(script: Script, origin: Path) -> list[Path]:
    """The code under `origin` that the command names. It is a source even if git ignores it."""
    named = _files_named(script, origin)
    return [path for path in named if path.is_relative_to(origin) and path.suffix in CODE]


def _require_seed(script: Script, snapshot: Snapshot, outside: list[bytes]) -> None:
    texts = [
        *script.words,
        *(script.replace or {}).values(),
        *snapshot.texts.values(),
        *map(str, outside),
    ]
    if not (
        script.unseeded
        or "seed" in placeholders.taken(script)
        or any("JAXBENCH_SEED" in text for text in texts)
    ):
        way = (
            "Give the function a parameter seed"
            if callable(script.command)
            else "Put {seed} in the command"
        )
        raise InputError(
            f"The seed cannot reach {script.name or 'the script'}, so its runs could all be one. "
            f"{way}, or if it is "
            "fixed in the source, use --replace 'seed = 42' 'seed = {seed}'. If the script draws "
            "its own, pass --unseeded (unseeded=True)."
        )


def _words(script: Script) -> list[str]:
    """The command. `env` sets the variables that come before it, as a shell would."""
    words = script.words
    program = next((word for word in words if not _ASSIGNMENT.match(word)), None)
    if program and "/" not in program and "{" not in program and not shutil.which(program):
        raise InputError(
            f"The command {program!r} was not found. Check its name, or give its path."
        )
    return ["env", *words] if words and _ASSIGNMENT.match(words[0]) else words


def _editable_installs(script: Script, origins: list[Path]) -> list[str]:
    """Where the script's Python would find the user's own files, past the run's copy of them."""
    named = (word for word in script.words if re.fullmatch(r"python[\d.]*", Path(word).name))
    code = "import os, sys; print(os.pathsep.join(sys.path))"
    try:
        found = subprocess.check_output([next(named, "python"), "-c", code], text=True, timeout=60)
    except (OSError, subprocess.SubprocessError):  # The script may not be Python at all.
        return []
    paths = [Path(path) for path in found.strip().split(os.pathsep) if path]
    return [
        str(path)
        for path in paths
        for origin in origins
        if path.is_relative_to(origin)
        and not any(
            map(is_not_source, (origin / up for up in path.relative_to(origin).parents[:-1]))
        )
    ]


def prepare(
    script: Script, store: RunStore, options: RunnerOptions, metric: str
) -> tuple[Launch, Snapshot, str]:
    """How to launch the script's runs, its snapshot, and a hash of all that they compute from."""
    if isinstance(script, FrozenScript):
        snapshot, hidden, aliases = script.snapshot, script.hidden, script.aliases
    else:
        inside = code_named(script, store.origin)
        snapshot = store.snapshot(script.sources or options.sources, inside)
        hidden, aliases = frozenset(), ()
    origin, function = snapshot.origin, None
    origins, alias = [origin, *aliases], Path(os.environ.get("PWD", origin))
    origins = list(dict.fromkeys([*origins, *[alias] * (alias.resolve() == origin)]))
    named = (path for path in _files_named(script, origin) if path.suffix in CODE)
    outside = [path.read_bytes() for path in named if not any(map(path.is_relative_to, origins))]
    search_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    search_path += [] if callable(script.command) else _editable_installs(script, origins)
    if callable(script.command):
        outside.append(_CLASS_ID.sub(b"", pickled := _pickled(script.command, origin)))
        (file := store.live / f"function-{digest(pickled)}").write_bytes(pickled)
        function, search_path = (file, frozenset(placeholders.taken(script)), metric), sys.path
    _require_seed(script, snapshot, outside)
    texts = guards.mentioned(snapshot, script.words)
    launch = Launch(
        words=_words(script),
        function=function,
        edits=[(old, new, snapshot.holding(old)) for old, new in (script.replace or {}).items()],
        origins=origins,
        snapshot=snapshot.folder,
        search_path=[os.path.abspath(path) for path in search_path if path],
        mentioned=frozenset(part for text in texts for part in text.split("/")) - {"", ".", ".."},
        timeout=script.timeout or options.timeout,
        lease=store.live / "lease",
        owner=(socket.gethostname(), os.getpid()),
        hidden=hidden,
    )
    return launch, snapshot, digest(script.words, script.replace, snapshot.hashes, outside)

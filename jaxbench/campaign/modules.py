"""Running an idea file apart from the others, and noting which files beside it it uses."""

import builtins
import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxbench.experiment import idea_files
from jaxbench.project import kinds
from jaxbench.spec import errors
from jaxbench.storage import ownership
from jaxbench.tables.files import read_text

_importing = threading.RLock()
_watching: list[set[str]] = []


@functools.cache
def _listen_for_opens() -> None:
    """Python's audit hooks cannot be removed, so there is one, which is idle unless watched."""

    def hook(event: str, arguments: tuple[object, ...]) -> None:
        if _watching and event == "open" and isinstance(arguments[0], str | os.PathLike):
            for opened in _watching:
                opened.add(os.path.abspath(arguments[0]))

    sys.addaudithook(hook)


def _is_passed_over(folder: Path) -> bool:
    """Whether a folder is hidden, or holds bytecode, packages or the results of jaxbench."""
    is_made = folder.name.startswith(".") or folder.name == "__pycache__"
    return is_made or kinds.is_environment(folder) or ownership.is_ours(folder)


class _Loader(importlib.machinery.SourceFileLoader):
    """Runs a module with its idea's own `import`, and leaves no bytecode beside it."""

    owner: "IdeaFile"

    def exec_module(self, module: ModuleType) -> None:
        text = importlib.util.decode_source(self.get_data(self.path))
        self.owner.source[Path(self.path).relative_to(self.owner.folder).as_posix()] = text
        vars(module)["__builtins__"] = self.owner.builtins
        exec(compile(text, self.path, "exec"), vars(module))


class IdeaFile:
    """An idea file, with the modules that it imports from beside it.

    Those are in `sys.modules` only while one of its own `import` statements runs, even one inside
    a function. So the champion's `helper` is never taken for the idea's.

    Attributes:
        source: The text of the file and of those modules, as they were run.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.resolve().parent
        self.source: dict[str, str] = {path.name: ""}
        self.builtins = {**vars(builtins), "__import__": self._import}
        self._modules: dict[str, ModuleType] = {}
        self._names: set[str] = set()
        self._opened: set[str] = set()
        self._is_active = False

    def run(self) -> dict[str, object]:
        """Run the file, and give its names."""
        with self._active():
            text = read_text(self.path)
            names = idea_files.names_in(self.path, self.builtins, text)
        self.source[self.path.name] = text
        return names

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Note the files that Python opens meanwhile."""
        _listen_for_opens()
        opened = set[str]()
        _watching.append(opened)
        try:
            yield
        finally:
            _watching[:] = [other for other in _watching if other is not opened]
            self._opened |= opened

    def files_read(self) -> dict[str, Path]:
        """The files in its folder, but for its modules, that were opened while it was watched."""
        files = {}
        for given in map(Path, sorted(self._opened)):
            path = (
                given if given.is_relative_to(self.folder) else given.parent.resolve() / given.name
            )
            if path.is_file() and self._is_own(path):
                files[path.relative_to(self.folder).as_posix()] = path
        return {name: path for name, path in files.items() if name not in self.source}

    def _is_own(self, path: Path) -> bool:
        if not (path.is_relative_to(self.folder) and errors.is_users(str(path))):
            return False
        above = path.relative_to(self.folder).parents[:-1]
        return not any(_is_passed_over(self.folder / folder) for folder in above)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        """The finder's method, which answers only for what lies in the idea's folder."""
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        places = [spec.origin] if spec and spec.origin else spec and spec.submodule_search_locations
        if not (spec and places and all(self._is_own(Path(place)) for place in places)):
            return None
        self._names.add(name)
        if not spec.origin:  # A folder with no __init__.py yields to a package of its name.
            return None
        if spec.origin.endswith(".py"):
            spec.loader = loader = _Loader(name, spec.origin)
            loader.owner = self
        return spec

    def _namesakes(self) -> list[str]:
        """The user's modules that are already imported, under names that this folder also has."""
        beside = {path.stem for path in self.folder.glob("*.py")} - {"__main__"}
        beside |= {path.parent.name for path in self.folder.glob("*/__init__.py")}
        names = []
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in beside:
                file = getattr(module, "__file__", None)
                if file and errors.is_users(file):
                    names.append(name)
        return names

    @contextlib.contextmanager
    def _active(self) -> Iterator[None]:
        with _importing, contextlib.ExitStack() as stack:
            if not self._is_active:
                hidden = {name: sys.modules.pop(name) for name in self._namesakes()}
                stack.callback(self._leave, hidden, list(sys.path))
                sys.modules.update(self._modules)
                sys.path.insert(0, str(self.folder))
                sys.meta_path.insert(0, self)
                self._is_active = True
            yield

    def _leave(self, hidden: dict[str, ModuleType], search_path: list[str]) -> None:
        self._is_active = False
        sys.meta_path.remove(self)
        sys.path[:] = search_path
        for name in self._names:
            file = getattr(sys.modules.get(name), "__file__", None)
            if name in sys.modules and (file is None or self._is_own(Path(file))):
                self._modules[name] = sys.modules.pop(name)
        sys.modules.update(hidden)

    def _import(self, *arguments: Any, **keywords: Any) -> ModuleType:
        with self._active():
            return builtins.__import__(*arguments, **keywords)

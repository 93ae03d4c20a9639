"""An idea file with the modules beside it that it imports, as text that can be run again."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.tables import files


@contextlib.contextmanager
def noting_imports(path: Path) -> Iterator[dict[str, str]]:
    """The text of `path` and, afterwards, of the modules from its folder that were imported.

    Those are then forgotten, so that another idea's module of the same name is not taken for them.
    """
    source, folder = {path.name: files.read_text(path)}, path.resolve().parent
    before, search_path = set(sys.modules), list(sys.path)
    try:
        yield source
    finally:
        sys.path[:] = search_path
        for name in sorted(set(sys.modules) - before):
            module = vars(sys.modules[name]) if hasattr(sys.modules[name], "__dict__") else {}
            places = (
                [module["__file__"]]
                if module.get("__file__")
                else getattr(module.get("__path__"), "_path", [])
            )
            for own in (Path(place).resolve() for place in places):
                if (
                    own.is_relative_to(folder)
                    and own != path.resolve()
                    and errors.is_users(str(own))
                ):
                    sys.modules.pop(name, None)
                    if own.suffix == ".py":
                        source[own.relative_to(folder).as_posix()] = files.read_text(own)


def restore(source: Mapping[str, str], folder: Path) -> Path:
    """Write kept source into `folder`, and give the path of its first file."""
    for name, text in source.items():
        if not (path := (folder / name).resolve()).is_relative_to(folder.resolve()):
            raise InputError(f"The ledger names a file outside its idea's folder: {name}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return folder / next(iter(source))

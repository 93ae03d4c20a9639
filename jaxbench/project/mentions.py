"""The paths that a command and its sources name."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbench.project.survey import is_the_systems, is_within

_QUOTED = re.compile(r"""["']([^"'\n\0]{1,300})["']""")
_BARE_PATH = re.compile(r"(?<![\w.:/~<*-])[\w.~+-]*/[\w.~/+-]+")
_PATTERN_PART = re.compile(r"[^/]*[{}%*?$].*")
_AFTER_A_VARIABLE = re.compile(r"(?:\}|\$\w+)/([\w.~/+-]+)")
_IMPORTED = re.compile(r"^\s*(?:from|import)\s+(\w+)|; *(?:from|import) +(\w+)", re.MULTILINE)
_JOINS_HOME = re.compile(r"""\.home\(\)|\bHOME\b|["']~/?["']""")
_GOES_UP = re.compile(r"""["'/=\s]\.\.["'/\s]|\.parents?\b|dirname|pardir""")
_JOINS_UP = re.compile(r"""["'](\.\./?)+["']|\.parents?\b|dirname|pardir""")
_PROGRAMS_OWN = ("/bin", "/sbin", "/lib", "/usr", "/etc", "/run", "/var/run")
_LEVELS_UP = 2


class Mentions(NamedTuple):
    """What a script names. The paths are absolute, and need not exist.

    Attributes:
        texts: Every word and quoted text that could be a path, or a part of one.
        commanded: The paths that the command names.
        relative: The paths that lead from the project's folder.
        absolute: The paths that lead from the root, or from the user's home.
        goes_up: Whether anything in it looks above its own folder.
        from_home: Whether it builds the way to the project from the user's home, in parts.
    """

    texts: frozenset[str]
    commanded: Sequence[Path]
    relative: Sequence[Path]
    absolute: Sequence[Path]
    goes_up: bool
    from_home: bool = False


def _texts_in(code: str) -> set[str]:
    """The quoted texts and bare paths in `code`.

    Of a pattern such as `data/{name}.csv`, the folder counts too. So does the end of
    `${root}/../data`, since such a variable usually holds the project's folder.
    """
    texts = {*_QUOTED.findall(code), *_BARE_PATH.findall(code), *_AFTER_A_VARIABLE.findall(code)}
    return (texts | {_PATTERN_PART.sub("", text) for text in texts}) - {""}


def _texts_of_command(words: Iterable[str]) -> set[str]:
    texts = set()
    for word in words:
        texts |= {word, word.partition("=")[2], *re.split(r"[=,:\s]", word), *_texts_in(word)}
    return {_PATTERN_PART.sub("", text) for text in texts if "\0" not in text} - {""}


def _entries_named(folders: Iterable[Path], texts: Iterable[str]) -> Iterator[Path]:
    """What a script may reach by joining a folder to a name, as in `os.path.join("..", "data")`."""
    names = {text.partition("/")[0] for text in texts}
    for folder in folders:
        with contextlib.suppress(OSError):
            yield from (folder / name for name in names.intersection(os.listdir(folder)))


def _usable(paths: Iterable[Path | str], origin: Path) -> list[Path]:
    """The paths, less the system's folders and those so wide that they would hold everything."""
    wide = (str(origin), os.path.expanduser("~"), tempfile.gettempdir())
    usable = []
    for path in sorted(set(map(os.path.abspath, paths))):
        is_wide = any(is_within(inner, path) for inner in wide) or path.startswith("//")
        is_programs = any(is_within(path, top) for top in _PROGRAMS_OWN)
        is_near = is_within(path, str(origin.parent)) and origin.parent != Path("/")
        if not (is_wide or is_the_systems(path) or (is_programs and not is_near)):
            usable.append(Path(path))
    return usable


def of(words: Sequence[str], code: Mapping[str, str], origin: Path) -> Mentions:
    """What the command's `words` name, and the `code` by its paths within `origin`."""
    commanded = _texts_of_command(words)
    texts = set(commanded)
    relative: set[Path] = set()
    in_home: set[Path] = set()
    for name, text in code.items():
        named = _texts_in(text)
        texts |= named
        folder = (origin / name).parent
        relative |= {folder / mention for mention in named if mention.startswith("../")}
        if _JOINS_UP.search(text):
            imported = {"".join(groups) for groups in _IMPORTED.findall(text)}
            relative.update(_entries_named(origin.parents[:-1][:_LEVELS_UP], named | imported))
        if _JOINS_HOME.search(text):
            in_home.update(_entries_named([Path(os.path.expanduser("~"))], named))
    absolute = {os.path.expanduser(text) for text in texts if text.startswith(("/", "~/"))}
    absolute |= {str(path) for path in in_home if not path.name.startswith(".")}
    relative |= {origin / text for text in texts if not text.startswith(("/", "~/"))}
    return Mentions(
        frozenset(texts),
        _usable((origin / os.path.expanduser(text) for text in commanded), origin),
        _usable(relative, origin),
        _usable(absolute, origin),
        any(map(_GOES_UP.search, [f" {' '.join(words)} ", *code.values()])),
        any(map(origin.is_relative_to, in_home)),
    )


def led_to(words: Sequence[str], code: Mapping[Path, str]) -> set[Path]:
    """The sources that a command names, those that they import or name, and so on."""

    def names_in(text: str) -> set[str]:
        imports = re.findall(r"(?m)^\s*(?:from|import)\s.*", text)
        files = re.findall(r"[\w-]+(?=\.\w)", text)
        return {*files, *re.findall(r"[\w-]+", " ".join([*imports, *_texts_in(text)]))}

    waiting = list(set(re.findall(r"[\w-]+", " ".join(words))))
    reached: set[Path] = set()
    for name in waiting:
        for path, text in code.items():
            is_settings = path.suffix != ".py" and path.parent.name == name
            in_package = path.name == "__init__.py" and path.parent.name == name
            if path not in reached and (path.stem == name or is_settings or in_package):
                reached.add(path)
                waiting += names_in(text).difference(waiting)
    return reached

"""All that a script's runs can reach besides their snapshot, and the state that it is in."""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from jaxbench.project import kinds, mentions, packages, snapshot, stamps, survey
from jaxbench.project.mentions import Mentions
from jaxbench.project.snapshot import Snapshot
from jaxbench.project.survey import Link, Survey
from jaxbench.spec.errors import explained

_MOST_SETTINGS = 200
_LARGEST_SETTINGS = 20_000
_MOST_NEAR = 5_000
_FEWEST_NEAR = 100
"""How many entries around the project are searched for links that would leave a run's view."""


class ScriptReach(NamedTuple):
    """Where a run's folder leads. Every path is a real one.

    Attributes:
        origin: The project's folder.
        outside: What lies elsewhere, and is linked to or named by a relative path.
        links: The links in all that, and those near the project.
        foreign: The folders in it that have another owner or group than the user's.
        unneeded: The environments, the results and the history in it that nothing names.
        is_bypassed: Whether the script may find the real folder by a way that cannot be rewritten.
    """

    origin: Path
    outside: tuple[Path, ...] = ()
    links: tuple[Link, ...] = ()
    foreign: tuple[str, ...] = ()
    unneeded: tuple[Path, ...] = ()
    is_bypassed: bool = False


class ScriptInputs(NamedTuple):
    """What a script's runs could read.

    Attributes:
        search_path: The folders of loose code that its Python imports from.
        stamp: The state of its data, of the files that it names, and of its packages.
        settings: The text of each small file of settings that is no source, such as `.env`.
    """

    reach: ScriptReach
    mentions: Mentions
    search_path: Sequence[Path]
    stamp: stamps.Stamp
    settings: Mapping[str, str]


class Project:
    """A project's folder as one command finds it. Each place is walked only once."""

    def __init__(self, origin: Path) -> None:
        self.origin = origin
        self._surveys: dict[Path, Survey] = {}
        self._search_paths: dict[str, Future[list[str]]] = {}

    def survey(self, folder: Path | None = None) -> Survey:
        """What a folder holds; by default the project's own."""
        folder = folder or self.origin
        if folder not in self._surveys:
            self._surveys[folder] = survey.of(folder)
        return self._surveys[folder]

    def search_path(self, words: Sequence[str]) -> Future[list[str]]:
        """Where the command's Python looks for modules. It is asked while other work goes on."""
        python = packages.interpreter_in(words)
        if python not in self._search_paths:
            program = str(self.origin / python) if "/" in python else python
            thread = ThreadPoolExecutor(1)
            self._search_paths[python] = thread.submit(packages.search_path_of, program)
            thread.shutdown(wait=False)
        return self._search_paths[python]

    def _local_settings(self, skipped: Collection[str]) -> dict[str, str]:
        """The text of each small settings file that is not `skipped`, the outermost first.

        A settings file that is private, or that git ignores, may name data just as a source does.
        """
        files = self.survey().files
        shallow = sorted(name for name in files if name.count("/") < 3 and name not in skipped)
        texts: dict[str, str] = {}
        for name in sorted(shallow, key=lambda name: name.count("/")):
            is_settings = kinds.by_name(name) is kinds.Kind.SETTINGS or ".env" in name
            if is_settings and files[name].st_size <= _LARGEST_SETTINGS:
                with contextlib.suppress(OSError):
                    texts[name] = os.fsdecode((self.origin / name).read_bytes())
            if len(texts) == _MOST_SETTINGS:
                break
        return texts

    def _named_data(self, paths: Iterable[Path]) -> list[Path]:
        """Those of the paths that exist, and that the project's own survey does not cover."""
        whole = self.survey()
        aside = tuple(f"{folder}/" for folder in whole.asides)
        named = []
        for path in filter(os.path.exists, paths):
            is_covered = path.is_relative_to(self.origin) and not f"{path}/".startswith(aside)
            if is_covered and path.is_file():
                is_covered = path.relative_to(self.origin).as_posix() in whole.files
                is_covered |= path.resolve() != path
            if not (is_covered or kinds.environment_of(path)):
                named.append(path)
        return stamps.outermost(named)

    def _stamp_of_named(self, paths: Iterable[Path], named: Mentions) -> dict[str, str]:
        stamp = {}
        for path in paths:
            is_near = path.is_relative_to(self.origin.parent)
            label = os.path.relpath(path, self.origin) if is_near else str(path)
            if path.is_file():
                stamp[label] = stamps.of_file(path, path.stat())
            elif path.is_dir():
                there = self.survey(path.resolve())
                stamp |= stamps.of_files(there, stamps.data_in(there, (), named), f"{label}/")
                stamp |= stamps.of_links(there, (), f"{label}/")
        return stamp

    def _stamp_of_code(self, installed: packages.Installed) -> dict[str, str]:
        """Packages count by their versions, and loose code outside the project by its programs."""
        stamp = {stamps.PACKAGE + name: version for name, version in installed.versions.items()}
        loose = [*installed.search_path, *installed.editable]
        ours = Path(__file__).parents[2]
        for folder in stamps.outermost(path.resolve() for path in loose if path.is_dir()):
            if folder.is_relative_to(self.origin) or folder == ours:
                continue
            there = self.survey(folder)
            programs = [
                name
                for name in there.files
                if name.endswith(".py") and not (folder / name).is_relative_to(self.origin)
            ]
            stamp |= stamps.of_files(there, programs, f"{folder}/")
        return stamp

    def _reach(self, named: Mentions) -> ScriptReach:
        whole = self.survey()
        above = [path for path in named.relative if not path.is_relative_to(self.origin)]
        places = [path.resolve() for path in above if os.path.exists(path)]
        folders = (path for path in places if path.is_dir() and not kinds.environment_of(path))
        surveys = [whole, *map(self.survey, stamps.outermost(folders))]
        exits = {Path(target) for surveyed in surveys for target in surveyed.exits.values()}
        parents = {path.parent for path in above if path.parent not in self.origin.parents}
        outside = {*places, *exits, *(path.resolve() for path in parents if os.path.isdir(path))}
        existing = filter(os.path.exists, named.relative)
        environments = {path.resolve() for path in map(kinds.environment_of, existing) if path}
        outside |= environments
        looks_around = named.goes_up or any(map(self.origin.is_relative_to, exits))
        links = set(survey.links_near(self.origin, _MOST_NEAR if looks_around else _FEWEST_NEAR))
        links.update(link for surveyed in surveys for link in surveyed.links)
        for path in above:
            for step in filter(os.path.islink, (path, *path.parents)):
                links.add(Link(str(step.parent.resolve() / step.name), os.path.realpath(step)))
        apart = (
            path
            for path in outside
            if not (path.is_relative_to(self.origin) or self.origin.is_relative_to(path))
        )
        on_the_way = {step for path in named.relative for step in path.parents}
        needed = {*environments, *named.relative, *on_the_way}
        if any(re.match(r"git\b", text) for text in named.texts):
            needed.add(self.origin / ".git")
        optional = [*whole.environments, *whole.asides, self.origin / ".git"]
        return ScriptReach(
            self.origin,
            tuple(stamps.outermost(apart)),
            tuple(sorted(links)),
            tuple(folder for surveyed in surveys for folder in surveyed.foreign),
            tuple(path for path in optional if path not in needed and path.resolve() not in needed),
            named.from_home,
        )

    def inputs(
        self,
        words: Sequence[str],
        sources: Snapshot,
        left_out: Collection[str] = (),
        more_code: Iterable[str] = (),
        more_words: Iterable[str] = (),
    ) -> ScriptInputs:
        """What a command could read, given its sources and its other code and words.

        The project's files that are `left_out` of the stamp are hidden from it, or its own output.
        """
        code = snapshot.texts(sources) | {f"code {k}": text for k, text in enumerate(more_code)}
        skipped = {*sources, *left_out}
        with explained("read the script's data"):
            whole = self.survey()
            # A script's own output, such as a run's config.json, names much that it never reads.
            in_sources = mentions.of([*words, *more_words], code, self.origin).texts
            names = {Path(text).stem for text in in_sources} | {".env"}
            settings = {
                name: text
                for name, text in self._local_settings(skipped).items()
                if Path(name).stem in names or not name.endswith((".json", ".txt", ".xml"))
            }
            named = mentions.of([*words, *more_words], code | settings, self.origin)
            paths = [*named.relative, *named.absolute]
            launchers = [Path(path) for path in map(shutil.which, words[:1]) if path]
            places = [*whole.environments, *launchers, *filter(os.path.exists, paths)]
            installed = packages.installed(self.search_path(words).result(), places)
            stamp = stamps.of_files(whole, stamps.data_in(whole, skipped, named))
            stamp |= stamps.of_links(whole, skipped)
            stamp |= self._stamp_of_named(self._named_data(paths), named)
            stamp |= self._stamp_of_code(installed)
            return ScriptInputs(self._reach(named), named, installed.search_path, stamp, settings)

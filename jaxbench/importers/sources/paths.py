"""What a log's path says of it: its seed, its settings, and what else tells it from the others."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd

from jaxbench.importers import names
from jaxbench.importers.sources.logs import SUFFIX
from jaxbench.spec import direction

FOLDER = "folder"
FILE = "path"
"""The columns for what is left of the names of a log's folders, and of its own."""

_TIME = re.compile(
    r"\d{4}-?\d\d-?\d\d[-_T/ ]\d\d[-:_]?\d\d(?:[-:_]?\d\d)?|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d"
)
_NUMBER = r"-?\d+(?:\.\d+)?(?:e-?\d+)?"
_ASSIGNED = re.compile(rf"(?<![A-Za-z.])([A-Za-z][A-Za-z_.]*)=({_NUMBER}(?![A-Za-z])|[^_,/]+)")
_NUMBERED = re.compile(
    r"(?i)((?:learning_|batch_|weight_|global_)?[a-z]+?)[-_ ]?(\d+(?:\.\d+)?(?:e-?\d+)?)"
)
_LAST = re.compile(r"(?i)(?<![a-z])(checkpoint[-_])?(final|last)(?![a-z])")
_AGAIN = re.compile(r"(?i)[-_. ]?(?<![a-z])(resumed?|restart(ed)?|retry|rerun|continued)(?![a-z])")


def natural(place: PurePath) -> list[tuple[str, int]]:
    """A key that sorts `checkpoint-800` before `checkpoint-1200`, and a restart after its run."""
    parts = re.findall(r"(\D*)(\d*)", re.sub(SUFFIX, "", place.as_posix()))
    return [(words, int(number or -1)) for words, number in parts]


def pattern(name: str) -> str:
    """`name` with a star for each number."""
    return re.sub(r"\d+", "*", name)


def _named(place: PurePath) -> tuple[dict[str, str], str]:
    """The values that have a known name in a path, and the rest of it."""
    values: dict[str, str] = {}
    known = "|".join([names.FOLD, names.STEP, names.SETTING, names.RESTART, names.DATA_SET])

    def take(match: re.Match[str], assigned: bool = False) -> str:
        name = match[1]
        if re.search(r"(?i)seed$", name):
            before = name[:-4]
            name = name if re.search(r"(?i)(data|split|env|init|model)_$", before) else "seed"
            values[name] = match[2]
            return before if name == "seed" else ""
        if not (assigned or names.is_a(known, name)):
            return match[0]
        values[name] = match[2]
        return ""

    stem = "events" if "tfevents" in place.name else re.sub(SUFFIX, "", place.name)
    text = f"{place.parent.as_posix()}/{stem}"
    if times := _TIME.findall(text):
        values["time"] = re.sub(r"\W|_", "", times[-1])
        text = _TIME.sub("", text)
    rest = _NUMBERED.sub(take, _ASSIGNED.sub(lambda match: take(match, True), text))
    return values, _AGAIN.sub("", rest)


def _trimmed(text: str) -> str:
    return "/".join(filter(None, (part.strip("-_., ") for part in text.split("/"))))


def _counted(rests: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """The first number that varies, in paths that are otherwise alike, and the paths without it."""
    numbers = [list(re.finditer(r"\d+", rest)) for rest in rests]
    for slot in zip(*numbers, strict=False):
        values = [str(int(match[0])) for match in slot]
        left = [match.string[: match.start()] + match.string[match.end() :] for match in slot]
        kinds = set(map(pattern, left))
        if len(set(values)) > 1:
            return (values, left) if 2 * len(kinds) <= len(rests) else None
    return None


def columns(places: Sequence[PurePath], seeded: bool, arm: str) -> "pd.DataFrame":
    """A row for each log, with what its path says about it.

    Unless the logs are `seeded` or their paths name a seed, a column `run` tells them apart. It
    holds a number from the path, or else the words that the other paths do not share.
    """
    named, rests = zip(*map(_named, places), strict=True)
    frame = pd.DataFrame(list(named), dtype=object)
    left = list(rests)
    for name in [k for k in frame if names.is_a(names.STEP, k) and not names.is_a(names.TRIAL, k)]:
        ends = np.array([bool(_LAST.search(rest)) for rest in left]) & frame[name].isna()
        frame.loc[ends, name] = str(1 + int(pd.to_numeric(frame[name]).max()))
        left = [
            _LAST.sub("", rest) if is_end else rest for rest, is_end in zip(left, ends, strict=True)
        ]
    varied = [name for name in frame if frame[name].nunique() > 1]
    if not seeded and not any(names.is_a(f"{names.SEED}|{names.FOLD}", k) for k in varied):
        counters = [k for k in varied if names.is_a(f"{names.RESTART}|trial", k)]
        if counted := _counted(left):
            frame["run"], left = counted
        elif counters:
            frame["run"] = frame.pop(counters[0])
        else:
            homes = [rest.rpartition("/")[0] for rest in left]
            file_names = [rest.rpartition("/")[2] for rest in left]
            if len(set(homes)) > 1:
                run_names = homes
                left = file_names
            else:
                run_names = file_names
                left = [""] * len(left)
            words = [direction.words(run_name).split() for run_name in run_names]
            shared = set.intersection(*map(set, words)) | set(direction.words(arm).split())
            particular = [[word for word in run if word not in shared] for run in words]
            frame["run"] = [" ".join(run) or "0" for run in particular]
    above, _, stems = zip(*(rest.rpartition("/") for rest in left), strict=True)
    return frame.assign(
        **{FOLDER: [_trimmed(home) or "." for home in above]},
        **{FILE: [_trimmed(stem) or "." for stem in stems]},
    )

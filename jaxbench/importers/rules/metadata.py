"""Rules on the columns that hold neither the method, the seed nor the score."""

import collections
import math
import re
from collections.abc import Iterator

import numpy as np
from scipy import special

from jaxbench.importers import axes, names, roles
from jaxbench.importers.rules.base import Case
from jaxbench.importers.runs import BEST, FIRST, ITEMS, LAST, SETTLED
from jaxbench.importers.sources.identity import NUMBER
from jaxbench.importers.sources.paths import FILE, FOLDER
from jaxbench.judge import verdict
from jaxbench.judge.rules.base import Fault, Results
from jaxbench.spec import direction
from jaxbench.spec.errors import listing
from jaxbench.spec.runs import Course
from jaxbench.tables.columns import Column

_STATUS = r"(.* )?(status|state|result|outcome|reason)"
_FAILURE = r"crash|fail|oom\b|out of memory|diverg|kill|abort"
_UNFINISHED = (
    r"err|exception|time ?out|timed|cancel|pre ?empt|prun|running|pending|incomplete|unfinished|"
    r"interrupt|dnf"
)
_FLAGS_FAILURE = r"(.* )?(failed|crashed|diverged|oom|timed out|(exit|return) ?(code|status))"
_FLAGS_SUCCESS = r"(is )?(ok|finished|completed?|converged|succeeded)"
_PLACES = (FOLDER, FILE, NUMBER)


def _others(case: Case) -> list[dict[str, Column]]:
    """Each arm's columns that have no role, by name.

    In a wide table, `old_epochs` belongs to the arm `old` alone, and is listed as `epochs`.
    """
    arms = [f" {direction.words(runs.name)} " for runs in case.runs]
    by_arm = []
    for arm, runs in zip(arms, case.runs, strict=True):
        columns = {}
        for column in runs.table.columns:
            said = f" {direction.words(column.name)} "
            owner = max(
                (name for name in arms if case.is_wide and name in said), key=len, default=None
            )
            if column.name not in (runs.scores, *runs.keys, *runs.used) and owner in (None, arm):
                columns[said.replace(arm, " ").strip() if owner else column.name] = column
        by_arm.append(columns)
    return by_arm


def _shared(case: Case, role: str = ".*") -> Iterator[tuple[str, list[Column]]]:
    """Each other column of this kind that all arms have."""
    by_arm = _others(case)
    for name in by_arm[0]:
        if names.is_a(role, name) and all(name in columns for columns in by_arm):
            yield name, [columns[name] for columns in by_arm]


def _failures(name: str, column: Column) -> np.ndarray:
    flag = names.is_a(_FLAGS_FAILURE, name)
    plain = not column.is_numeric
    pattern = (
        rf"\b({_FAILURE}|{_UNFINISHED})" if names.is_a(_STATUS, name) else rf"^({_FAILURE})\w*$"
    )
    if flag or (plain and names.is_a("error|exception", name)):
        pattern = r"^(?!(0|false|no|none|ok|)$)"
    elif names.is_a(_FLAGS_SUCCESS, name):
        pattern = r"^(0|false|no)$"
    elif not plain:
        return np.zeros(len(column.given), bool)
    return np.array(
        [bool(re.search(pattern, direction.words(label or ""))) for label in column.labels()]
    )


def marked_failed(case: Case) -> tuple[list[np.ndarray], list[str]]:
    """Which runs have a score though another column says that they failed, and what it says."""
    masks = []
    said = []
    for columns, scores in zip(_others(case), case.scores, strict=True):
        masks.append(np.zeros(len(scores), bool))
        for name, column in columns.items():
            rows = _failures(name, column) & np.isfinite(scores)
            masks[-1] |= rows
            said += [f"{column.name} is {label!r}" for label in column.subset(rows).distinct()]
    return masks, list(dict.fromkeys(said))


def failed_runs(case: Case) -> Results:
    """Runs that failed still have scores."""
    masks, said = marked_failed(case)
    if said:
        yield Fault(
            None,
            f"In some runs {listing(said, 4)} ({case.where(masks)}), yet their scores count. Pass "
            "--keep-failed to count them as the worst.",
            blocks=case.differs_from(case.failing(masks)),
        )


def _is_grid(columns: list[Column]) -> bool:
    """Whether every arm goes through the same numbers, each equally often."""
    counts = [collections.Counter(column.labels()) for column in columns]
    even = 1 < min(counts[0].values()) == max(counts[0].values())
    return columns[0].is_numeric and even and counts[0] == counts[-1]


def settings_as_seeds(case: Case) -> Results:
    """A hyperparameter varies from row to row."""
    seeded = (
        case.is_keyed_by("|".join([names.SEED, names.FOLD, names.DATA_SET]))
        or case.evidence.relative
    )
    wide = case.is_wide
    scores = case.runs[0].table.column(case.runs[0].scores)
    varied = [
        name
        for name, columns in _shared(case)
        if (names.is_a(names.SETTING, name) or (not case.runs[0].keys and _is_grid(columns)))
        and any(column.distinct()[1:] for column in columns)
        and not (wide and columns[0].is_numeric and roles.resembles(columns[0], scores))
    ]
    if seeded and case.runs[0].table.find("validation"):  # Each run was tuned by itself.
        varied = []
    keys = [key for key in case.runs[0].keys if names.is_a(names.SETTING, key)]
    keys = [key for key in keys if not names.is_a(f"{names.SEED}|{names.DATA_SET}", key)]
    varied += keys
    if varied:
        yield Fault(
            None,
            f"The rows differ in {listing(varied)}. Settings are not seeds: a method can win at "
            "most of them and still lose at its best. Unless each run was tuned by itself, "
            "give several seeds of each setting, and a validation score with --select.",
            blocks=bool(keys) or not seeded,
        )


def courses(case: Case) -> list[list[Course]]:
    """How far each run got, by the first counter that all arms have, and how it did on the way."""
    lengths = [np.full(len(scores), np.nan) for scores in case.scores]
    bests = _added(case, BEST) or lengths
    firsts = _added(case, FIRST) or lengths
    settled = _added(case, SETTLED) or [np.zeros(len(scores)) for scores in case.scores]
    unit = ""
    for name, columns in _shared(case, names.PROGRESS):
        if all(axes.is_step(c) and np.isfinite(np.array(c.numbers)).any() for c in columns):
            counted = [np.array(column.numbers) for column in columns]
            if not unit or np.ptp(np.concatenate(lengths)) == 0:
                lengths = counted
                unit = name
    return [
        [
            Course(length, unit, best, bool(is_flat), first=first)
            for length, best, is_flat, first in zip(*arm, strict=True)
        ]
        for arm in zip(lengths, bests, settled, firsts, strict=True)
    ]


def _added(case: Case, name: str) -> list[np.ndarray] | None:
    """A column that was added as each run's score was taken, if every arm has it."""
    columns = [runs.table.find(name) for runs in case.runs]
    return [np.array(c.numbers) for c in columns if c] if all(columns) else None


def best_of_many(case: Case) -> Results:
    """Each run's score is the best of its own values, so luck counts in its favour."""
    if last := _added(case, LAST):
        other = case.rescored(last)
        yield Fault(
            None,
            "A run's best score flatters it, and the more so the noisier it is. On the last scores "
            f"the verdict is {verdict.practical(other.evidence)}. Choose by another score, such as "
            "validation's, with --select.",
            blocks=case.is_decided and case.differs_from(other),
        )


def unequal_items(case: Case) -> Results:
    """Some runs were scored on fewer items than others."""
    counts = _added(case, ITEMS)
    if counts and case.runs[1:]:
        most = (
            np.maximum(*counts) if case.paired else max(arm_counts.max() for arm_counts in counts)
        )
        short = [(arm_counts > 0) & (arm_counts < most) for arm_counts in counts]
        if any(map(np.any, short)):
            yield Fault(
                None,
                "Some runs have scores for fewer items than the other arm's "
                f"({case.where(short)}), so their means are of different things. Score both arms "
                "on the same items.",
                blocks=case.is_decided,
            )


def _unlike(case: Case, role: str) -> Iterator[str]:
    for name, columns in _shared(case, role):
        ours, theirs = (column.distinct() for column in (columns[0], columns[-1]))
        if ours and theirs and not set(ours) & set(theirs) and not (ours[1:] and theirs[1:]):
            yield f"{name} ({listing(ours, 3)} against {listing(theirs, 3)})"


def unlike_arms(case: Case) -> Results:
    """The arms were scored on different things, or trained with different settings."""
    if scopes := list(_unlike(case, names.SCOPE)):
        yield Fault(
            None, f"The arms differ in {listing(scopes)}. Score both on the same.", blocks=True
        )
    if settings := list(_unlike(case, names.SETTING)):
        yield Fault(
            None,
            f"The arms also differ in {listing(settings)}. That is fair only if both were tuned "
            "alike.",
        )


def shared_folds(case: Case) -> Results:
    """The runs are folds of a cross-validation, whose training rows overlap."""
    table = case.runs[-1].table
    test = case.evidence.comparison
    folds = [len(c.distinct()) for c in table.columns if names.is_a(names.FOLD, c.name)]
    if not (test and max(folds, default=0) > 1):
        return
    sizes = {
        "test" in direction.words(c.name): np.nanmean(c.numbers)
        for c in table.columns
        if names.is_a(names.SIZE, c.name) and c.numbers is not None
    }
    known = len(sizes) == 2 and sizes[False] > 0
    ratio = sizes[True] / sizes[False] if known else 1 / (max(folds) - 1)
    count = len(test.diffs)
    text = (
        "The folds of a cross-validation share training rows, so the test overstates the evidence."
    )
    p = 1.0
    sd = np.std(test.diffs, ddof=1) if count and not test.on_ranks else 0.0
    if sd:
        t = test.delta_mean / (sd * math.sqrt(1 / count + ratio))
        p = 2 * float(special.stdtr(count - 1, -abs(t)))
        basis = "" if known else f", taking the {max(folds)} folds to be of one cross-validation"
        text += (
            f" With Nadeau and Bengio's correction, t = {t:.4f} on {count - 1} degrees of freedom "
            f"and p = {p:.5g} (test/train = {ratio:.3g}{basis})."
        )
    yield Fault(None, text, blocks=test.significant and p > case.alpha)


def unused(case: Case) -> list[str]:
    """A note on every other column that is not the same in all rows, if there is any."""
    seen: dict[str, set[str]] = {}
    for columns in _others(case):
        for column in columns.values():
            seen.setdefault(column.name, set()).update(column.distinct())
    varied = [name for name, values in seen.items() if len(values) > 1 and name not in _PLACES]
    if not varied:
        return []
    return [f"These columns vary, and are no part of the test: {listing(varied, 30)}."]

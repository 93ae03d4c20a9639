"""Random files. `JAXBENCH_TEST_CASES=5000 pytest -s` runs them at length, and prints the rates."""

import collections
import csv
import io
import os

import numpy as np
import pandas as pd
import pytest

import jaxbench as jb
from jaxbench.tables import delimited
from jaxbench.tables.reader import read

CASES = int(os.environ.get("JAXBENCH_TEST_CASES", "300"))
WORDS = ["Adélie", "two words", "a, b", "c; d", "run 5", "250 ml jar", 'a "b"', "x|y", "warm start"]
NAMES = ["Größe", "val loss", "time (s)", "a, b", "top 1", "BMI", "x"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def random_file(rng):
    """A table's bytes, whether it has a header, and its columns."""

    def pick(*options):
        return options[rng.integers(len(options))]

    separator, mark, count = pick(",", ";", "\t", "|", "   ", " "), pick(".", ","), pick(3, 8, 30)

    def numbers():
        form, size = pick(
            (".2f", 1), (".4f", 1), (".3f", 0.1), (".3e", 1e-6), (",.2f", 1e4), (".1f", 100)
        )
        cells = [format(value, form) for value in size * rng.normal(pick(0, 3), size=count)]
        if rng.random() < 0.2:
            cells[rng.integers(1, count)] = "nan"
        values = [float(cell.replace(",", "")) for cell in cells]
        swapped = [cell.translate(str.maketrans(".,", mark + ",."[mark == ","])) for cell in cells]
        blank = pick("NA", "NaN", "?", *[""] * (" " not in separator))
        return [cell.replace("nan", blank) for cell in swapped], values

    def words():
        own = list(rng.choice(rng.choice(WORDS, pick(1, 3)), count))
        return own, own

    columns = [numbers(), *(pick(numbers, words)() for _ in range(pick(1, 2, 5)))]
    columns = [columns[k] for k in rng.permutation(len(columns))]
    columns = [(list(map(str, range(count))), list(range(count)))] * pick(0, 1) + columns
    header = [list(rng.choice(NAMES, len(columns), replace=False))] * pick(0, 1, 1)
    rows, quote_all = [*header, *zip(*(cells for cells, _ in columns), strict=True)], pick(0, 0, 1)
    text = io.StringIO()
    delimiter, quoting = (
        separator.replace("   ", "\t"),
        [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][quote_all],
    )
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    content = pick("", "", "Results\n\n") + text.getvalue().replace(delimiter, separator)
    raw = content.replace("\n", pick("\n", "\r\n")).encode(pick(*ENCODINGS))
    return raw, header, [values for _, values in columns]


@pytest.mark.parametrize("large", [delimited.LARGE, 0], ids=["small", "as if large"])
@pytest.mark.slow
def test_a_table_reads_back_or_is_refused(large, monkeypatch):
    monkeypatch.setattr(delimited, "LARGE", large)
    tally = collections.Counter()
    for seed in range(CASES):
        raw, header, columns = random_file(np.random.default_rng(seed))
        tally["files", bool(header)] += 1
        try:
            table = read(io.BytesIO(raw))
            found = [table.numbers(c) if c.is_numeric else c.labels() for c in table.columns]
        except jb.InputError:
            tally["refused", bool(header)] += 1
            continue
        np.testing.assert_equal([own.tolist() for own in found], columns, f"{seed}: {raw[:300]}")
        assert not header or [column.name for column in table.columns] == header[0]
    print(dict(tally))
    assert tally["refused", True] < 0.02 * tally["files", True]


def honest_scores(rng):
    count, shared = int(rng.integers(6, 101)), rng.uniform()
    count = count if rng.random() < 0.5 else 6 + count % 7  # Chance patterns need few rows.
    noise = shared**0.5 * rng.normal(size=count) + (1 - shared) ** 0.5 * rng.normal(size=(2, count))
    z = noise + np.array([[0], [rng.choice([0, -0.5, -3])]])
    kinds = [
        (3.28 + z / 1000).round(4),
        z.round(2),
        np.exp(z),
        np.exp(3 * z - 8),
        np.minimum(1, 0.95 + z / 50).round(2),
        np.maximum(0, 3 + 2 * z).round(),
        (4000 + 500 * z).round(-2),
        np.where(z > 1, 20, 500) + 10 * rng.normal(size=z.shape),
        1 + z / abs(rng.normal(size=z.shape)) / 10,
    ]
    return kinds[rng.integers(len(kinds))]


@pytest.mark.slow
def test_honest_files_are_left_alone():
    blocked = collections.Counter()
    for seed in range(CASES):
        old, new = honest_scores(rng := np.random.default_rng(seed))
        frame = pd.DataFrame({"seed": range(len(old)), "old": old, "new": new})
        long = frame.melt("seed", var_name="method")
        long = long.assign(
            epoch=rng.integers(60, 100, len(long)), seconds=rng.integers(40, 44, len(long))
        )
        table = [frame, frame[["old", "new"]], long][seed % 3]
        found = jb.compare(table, higher_is_better=False).to_dict()["findings"]
        blocked.update([one["code"] for one in found if one["severity"] == "blocking"][:1])
    print(dict(blocked))
    assert blocked.total() < 0.01 * CASES

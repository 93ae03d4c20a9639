"""How long large inputs take: tables against `pandas.read_csv`, and ranks against means."""

import gzip
import tempfile
import timeit
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbench as jb
from jaxbench.tables import reader


def _seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))


def _tables(folder: Path) -> dict[str, Path]:
    """Files of about 100 MB."""
    rng, rows = np.random.default_rng(0), 1_100_000
    numbers = pd.DataFrame(rng.normal(size=(rows, 10)).round(6)).add_prefix("c")
    words = rng.choice(["a, b", "red", "two words"], rows)
    mixed = numbers.iloc[:, :8].assign(id=[f"u{k}" for k in range(rows)], kind=words)
    paths = {
        name: folder / f"{k}.csv"
        for k, name in enumerate(["numbers", "quoted text", "a footnote", "blank rows"])
    }
    for frame, path in zip((numbers, mixed, numbers, numbers), paths.values(), strict=True):
        frame.to_csv(path, index=False)
    paths["blank rows"].write_text(paths["numbers"].read_text().replace("\n", "\n\n", 5))
    with paths["a footnote"].open("a") as file:
        file.write("Source: a random generator\n")
    return paths


def _refuse(path: Path) -> None:
    with suppress(jb.InputError):
        reader.read(path)
        raise AssertionError("It was read.")


def main(folder: Path) -> None:
    """Print each time as a ratio within this run."""
    for name, path in _tables(folder).items():
        ways = (pd.read_csv, reader.read, partial(jb.Track.from_table, target="c0"))
        theirs, ours, track = (_seconds(partial(way, path)) for way in ways)
        print(
            f"{name}: read_csv {theirs:.2f} s; reading takes {ours / theirs:.1f} times that, and "
            f"a track {track / theirs:.1f}"
        )
    a, b = np.random.default_rng(0).normal(size=(2, 5_000))
    plain, ranks = (
        _seconds(partial(jb.stats.paired_test, own, b)) for own in (a, [np.inf, *a[1:]])
    )
    print(f"5,000 pairs: {plain:.3f} s, and {ranks / plain:.1f} times that with one infinity")
    (bomb := folder / "large.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 25_000_000) * 100)
    print(f"10 GB, compressed: refused in {_seconds(partial(_refuse, bomb)):.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore", pd.errors.DtypeWarning)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

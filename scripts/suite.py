"""Time the manual's suite against its cells run one at a time, each way in a fresh process."""

import argparse
import dataclasses
import itertools
import multiprocessing
import runpy
import tempfile
import time
from pathlib import Path

import jaxbench as jb

WIDTHS, EPOCHS = (16, 32), (5, 15)


def seconds(tracks: list[str], as_suite: bool) -> float:
    """Both ways save every cell's report and checkpoints."""
    experiment = runpy.run_path(str(Path(__file__).parent / "examples/muon.py"))["experiment"]
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        if as_suite:
            jb.suite(experiment, tracks, WIDTHS, EPOCHS, out=out)
        for track, width, epochs in () if as_suite else itertools.product(tracks, WIDTHS, EPOCHS):
            arms = experiment.baseline, experiment.idea
            baseline, idea = (dataclasses.replace(arm, space={"width": [width]}) for arm in arms)
            cell = jb.Experiment(track, baseline, idea, epochs=epochs)
            jb.run(cell, out=Path(out, f"{track}-{width}-{epochs}"))
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tracks", nargs="+", default=["tabular", "vision", "dynamics"])
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for _ in range(options.rounds):
            alone, suite = (pool.apply(seconds, (options.tracks, way)) for way in (False, True))
            print(f"The suite takes {suite:.0f} s, {suite / alone:.2f} of its cells' time.")

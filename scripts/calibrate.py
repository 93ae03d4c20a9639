"""Measure how often a placebo is called significant, and how often a real gain is found.

    python scripts/calibrate.py replay     # the protocol on tables of real runs, 2,000 times each
    python scripts/calibrate.py real       # 100 whole experiments on a two-knob placebo

A table is trained the first time that it is needed, and kept in --tables.
"""

import argparse
import collections
import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from calibration import replay

import jaxbench as jb


def replayed(options: argparse.Namespace) -> None:
    """Print a row of Markdown for each family."""
    names = [name for name in replay.FAMILIES if any(part in name for part in options.only)]
    for table in dict.fromkeys(replay.FAMILIES[name].table for name in names):
        if not (path := options.tables / f"{table}.npz").exists():
            from calibration import tables

            tables.build(table, path)
    header = ["family", *(f"{n} seeds" for n in replay.COUNTS), "auto", "its seeds", "tuned score"]
    print(f"| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    numbers = range(options.seed, options.seed + (options.experiments or 2_000))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The workers already take every core.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in names:
            one = functools.partial(replay.experiment, name, options.tables)
            *rates, seeds, score = np.mean(list(pool.map(one, numbers, chunksize=25)), axis=0)
            cells = [
                name,
                *(f"{rate:.1%}".replace("nan%", "") for rate in rates),
                f"{seeds:.1f}",
                f"{score:.3g}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


def real(options: argparse.Namespace) -> None:
    """SGD with weight decay against itself, with both knobs rescaled, on 32 seeds."""
    from calibration import tables

    def rescaled(lr: float, decay: float, a: float, b: float) -> Any:
        return tables.sgd_decay(a * lr, b * decay)

    track, verdicts = tables.narrow_tabular(options.width), collections.Counter[str]()
    start = {"lr": jb.log(1e-2, 1e-1), "decay": jb.log(1e-4, 1e-2)}
    for root in range(options.seed, options.seed + (options.experiments or 100)):
        factors = 10 ** np.random.default_rng(root).uniform(-0.5, 0.5, (2, 2))
        baseline, idea = (jb.Arm(rescaled, {**start, "a": [a], "b": [b]}) for a, b in factors)
        report = jb.run(
            jb.Experiment(track, baseline, idea, epochs=options.epochs), seeds=32, seed=root
        ).to_dict()
        verdicts[report["practical_verdict"]] += 1
        print(f"{verdicts.total()} experiments: {dict(verdicts)}", flush=True)


def main() -> None:
    """Run the chosen kind of calibration."""
    kinds = {"replay": replayed, "real": real}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", nargs="?", choices=list(kinds), default="replay")
    parser.add_argument("--experiments", type=int, help="by default 2,000 replayed or 100 real")
    parser.add_argument("--seed", type=int, default=0, help="the first experiment's root seed")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the families' names")
    parser.add_argument("--tables", type=Path, default=Path("runs/tables"), metavar="DIR")
    parser.add_argument("--width", type=int, default=16, help="of the MLP, in real experiments")
    parser.add_argument("--epochs", type=int, default=10, help="in real experiments")
    options = parser.parse_args()
    kinds[options.kind](options)


if __name__ == "__main__":
    main()

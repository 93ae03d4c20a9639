"""Measure how often a placebo is called significant, and how often a real gain is found.

    python scripts/calibrate.py replay     # the protocol on tables of real runs, 2,000 times each
    python scripts/calibrate.py real       # 100 whole experiments on a two-knob placebo
    python scripts/calibrate.py suites     # replayed placebo suites, and simulated speed-ups
    python scripts/calibrate.py campaigns  # replayed campaigns, with and without real gains

A table is trained the first time that it is needed, and kept in --tables.
"""

import argparse
import collections
import functools
import multiprocessing
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from calibration import campaigns, replay, suites

import jaxbench as jb


def _build(names: Iterable[str], folder: Path) -> None:
    for name in dict.fromkeys(names):
        if not (path := folder / f"{name}.npz").exists():
            from calibration import tables

            tables.build(name, path)


def _repeat(
    one: Callable[[int], Sequence[float]], options: argparse.Namespace, usual: int
) -> np.ndarray:
    """`[experiment, figure]`, from `one` on each root seed."""
    numbers = range(options.seed, options.seed + (options.experiments or usual))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The workers already take every core.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return np.array(list(pool.map(one, numbers, chunksize=1 + len(numbers) // 100)))


def replayed(options: argparse.Namespace) -> None:
    """Print a row of Markdown for each family."""
    names = [name for name in replay.FAMILIES if any(part in name for part in options.only)]
    _build((replay.FAMILIES[name].table for name in names), options.tables)
    header = ["family", *(f"{n} seeds" for n in replay.COUNTS), "auto", "its seeds", "tuned score"]
    print(f"| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    for name in names:
        one = functools.partial(replay.experiment, name, options.tables)
        *rates, seeds, score = _repeat(one, options, 2_000).mean(axis=0)
        shares = (f"{rate:.1%}".replace("nan%", "") for rate in rates)
        print(f"| {' | '.join([name, *shares, f'{seeds:.1f}', f'{score:.3g}'])} |", flush=True)


def of_suites(options: argparse.Namespace) -> None:
    """The share of placebo suites with a verdict, and of speed-up intervals that cover."""
    _build((replay.FAMILIES[name].table for name in suites.CELLS), options.tables)
    for seeds in (8, 32):
        one = functools.partial(suites.placebo, seeds, options.tables)
        whole, cell = _repeat(one, options, 1_000).mean(axis=0)
        print(f"{seeds} seeds: {whole:.1%} get a verdict; {cell:.1%} have a cell that does")
    for name in suites.CURVES:
        covered, estimate = _repeat(functools.partial(suites.doubled, name), options, 1_000).T
        print(
            f"{name}: {covered.mean():.1%} cover 2; the median estimate is "
            f"{np.median(estimate):.2f}"
        )


def of_campaigns(options: argparse.Namespace) -> None:
    """How often a campaign keeps a placebo, and how often a real gain."""
    _build(["adamw"], options.tables)
    kinds: list[tuple[int, int, list[int]]] = [
        (300, 100, []),
        (20, 1_001, [1_000]),
        (40, 205, [-1] * 5),
    ]
    for count, ideas, gains in kinds:
        one = functools.partial(campaigns.campaign, ideas, gains, options.tables)
        false, true, runs, by_p, by_mean = _repeat(one, options, count).T
        print(
            f"{len(runs)} campaigns of {ideas - len(gains)} placebos: "
            f"{np.count_nonzero(false)} keep "
            f"any ({by_p.sum():.0f} by p <= 0.05, {by_mean.sum():.0f} by the mean). "
            f"{true.sum():.0f} of "
            f"{len(gains) * len(runs)} real gains are kept, in {runs.mean():,.0f} runs a campaign.",
            flush=True,
        )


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
    kinds = {"replay": replayed, "real": real, "suites": of_suites, "campaigns": of_campaigns}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", nargs="?", choices=list(kinds), default="replay")
    parser.add_argument("--experiments", type=int, help="each kind has its own default")
    parser.add_argument("--seed", type=int, default=0, help="the first experiment's root seed")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the families' names")
    parser.add_argument("--tables", type=Path, default=Path("runs/tables"), metavar="DIR")
    parser.add_argument("--width", type=int, default=16, help="of the MLP, in real experiments")
    parser.add_argument("--epochs", type=int, default=10, help="in real experiments")
    options = parser.parse_args()
    kinds[options.kind](options)


if __name__ == "__main__":
    main()

"""Measure how often default settings give a wrong verdict, or withhold a sound one.

python scripts/calibrate_defaults.py [--count 1000] [--only rows]
"""

import argparse
import functools
from collections.abc import Callable, Mapping

import pandas as pd
from calibration import mishaps, rows

CASES: dict[str, Callable[[int], Mapping[str, float]]] = {
    **{f"rows: {name}": functools.partial(rows.placebo, name) for name in rows.DESIGNS},
    "rows: a real gain": rows.real_gain,
    "rows in other commands": rows.other_commands,
    "four looks": mishaps.four_looks,
    **{f"failing, {n} seeds": functools.partial(mishaps.failing_tenth, n) for n in (8, 32)},
    "honest": mishaps.honest,
}


def main() -> None:
    """Print the share of experiments in each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000)
    parser.add_argument("--only", default="", help="Part of the names of the cases to run.")
    arguments = parser.parse_args()
    for name, case in CASES.items():
        if arguments.only in name:
            shares = pd.DataFrame(map(case, range(arguments.count))).mean()
            print(f"{name}: {'; '.join(f'{k} {v:.1%}' for k, v in shares.items())}", flush=True)


if __name__ == "__main__":
    main()

"""A program that calls a pickled function, and prints what it returns as a script would.

python -P call.py FUNCTION ARGUMENTS METRIC
"""

import pickle
import sys
from collections.abc import Mapping
from typing import Any


def main(function_file: str, arguments_file: str, metric: str) -> None:
    """A bare number is the metric, and a list of numbers is a curve."""
    with open(arguments_file, "rb") as file:
        search_path, arguments = pickle.load(file)
    sys.path[:] = dict.fromkeys([*search_path, *sys.path])
    with open(function_file, "rb") as file:
        result: Any = pickle.load(file)(**arguments)
    for name, value in (result if isinstance(result, Mapping) else {metric: result}).items():
        for one in (
            value if isinstance(value, list | tuple) or getattr(value, "ndim", None) else [value]
        ):
            if hasattr(one, "__float__"):
                print(f"\n{name}: {float(one.item() if hasattr(one, 'item') else one)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A program that calls a pickled function, and prints what it returns as a script would.

python -P call.py FUNCTION ARGUMENTS METRIC
"""

import pickle
import sys
from collections.abc import Mapping


def main(function_file: str, arguments_file: str, metric: str) -> None:
    """A bare number is the metric, and a list of numbers is a curve."""
    with open(arguments_file, "rb") as file:
        search_path, arguments = pickle.load(file)
    sys.path[:] = dict.fromkeys([*search_path, *sys.path])
    with open(function_file, "rb") as file:
        result = pickle.load(file)(**arguments)
    scores = result if isinstance(result, Mapping) else {metric: result}
    for name, value in scores.items():
        is_curve = isinstance(value, list | tuple) or getattr(value, "ndim", None)
        for point in value if is_curve else [value]:
            if hasattr(point, "__float__"):
                number = point.item() if hasattr(point, "item") else point
                print(f"\n{name}: {float(number)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

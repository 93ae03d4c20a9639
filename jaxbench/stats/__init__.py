"""Permutation tests, their intervals and their power. Needs only NumPy and SciPy."""

from jaxbench.stats.power import holm, seeds_needed
from jaxbench.stats.significance import Comparison, paired_test, unpaired_test

__all__ = ["Comparison", "holm", "paired_test", "seeds_needed", "unpaired_test"]

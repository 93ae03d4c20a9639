"""Where every random number comes from."""

import enum
from typing import NamedTuple

import numpy as np


class Stream(enum.IntEnum):
    """The independent uses of a seed. The numbers are part of what makes results repeatable."""

    DATA = 0
    INIT = 1
    ORDER = 2
    MODEL = 3
    ALGORITHM = 4
    OFFSET = 5


class Seed(NamedTuple):
    """One replicate. It depends on neither the arm nor how many other seeds there are."""

    root: int
    number: int
    tuning: bool = False

    def _sequence(self, stream: Stream) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.root, spawn_key=(int(self.tuning), self.number, stream))

    def generator(self, stream: Stream) -> np.random.Generator:
        """A NumPy generator for draws made on the host."""
        return np.random.default_rng(self._sequence(stream))

    def key_data(self, stream: Stream) -> np.ndarray:
        """The two words of a threefry key, for draws made in the compiled program."""
        return self._sequence(stream).generate_state(2)

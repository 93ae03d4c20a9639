"""Where every random number comes from."""

import dataclasses
import enum
import functools
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from jaxbench.spec import counters


class Stream(enum.IntEnum):
    """The independent uses of a seed. The numbers are part of what makes results repeatable."""

    DATA = 0
    INIT = 1
    ORDER = 2
    MODEL = 3
    ALGORITHM = 4
    TRIALS = 5


class Seed(NamedTuple):
    """One replicate. It depends on neither the arm nor how many other seeds there are."""

    root: int
    number: int
    tuning: bool = False

    def generator(self, stream: Stream) -> np.random.Generator:
        """A NumPy generator, for what only the host draws."""
        spawn_key = (int(self.tuning), self.number, stream)
        return np.random.default_rng(np.random.SeedSequence(self.root, spawn_key=spawn_key))

    def keys(self) -> np.ndarray:
        """`[stream, 2]`: a key for each stream."""
        return np.asarray(Seeds.of(self.root, [self.number], self.tuning).keys()[0])


@dataclasses.dataclass(frozen=True, eq=False)
class Seeds:
    """Many seeds of one root, as an array of their numbers. A number may repeat."""

    root: int
    numbers: np.ndarray
    tuning: bool = False

    @classmethod
    def of(cls, root: int, numbers: Iterable[int], tuning: bool = False) -> Self:
        """The seeds with these numbers."""
        return cls(root, np.fromiter(numbers, np.uint32), tuning)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, position: int) -> Seed:
        return Seed(self.root, int(self.numbers[position]), self.tuning)

    def each(self) -> list[Seed]:
        """The seeds one by one."""
        return [Seed(self.root, number, self.tuning) for number in self.numbers.tolist()]

    def take(self, positions: np.ndarray) -> Self:
        """The seeds at `positions`."""
        return dataclasses.replace(self, numbers=self.numbers[positions])

    def keys(self) -> np.ndarray:
        """`[seed, stream, 2]`: a key for each stream, for `counters` or for `jax.random`."""
        roots = _root_keys(self.root, self.tuning)
        return np.asarray(counters.hashed(roots, self.numbers[:, None, None]))


@functools.lru_cache(maxsize=8)
def _root_keys(root: int, tuning: bool) -> np.ndarray:
    # A stream added later extends this sequence, and leaves the earlier ones as they are.
    words = np.random.SeedSequence(root, spawn_key=(int(tuning),)).generate_state(4 * len(Stream))
    return np.moveaxis(words.reshape(len(Stream), 2, 2), -1, 0)

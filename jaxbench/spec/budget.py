"""How much training a run gets."""

import dataclasses
from typing import Self

CURVE_POINTS = 10


@dataclasses.dataclass(frozen=True)
class Budget:
    """`steps` steps of `batch` examples. The validation score is taken after each of `marks`."""

    steps: int
    batch: int
    marks: tuple[int, ...]

    @classmethod
    def of_epochs(cls, epochs: int, batch_size: int, train: int, validation: int) -> Self:
        """Whole passes over `train` examples, with fewer marks where scoring is costly."""
        batch = min(batch_size, train)
        steps = epochs * (train // batch)
        points = min(steps, CURVE_POINTS, max(4, steps * batch // (2 * validation)))
        return cls(steps, batch, tuple(point * steps // points for point in range(1, points + 1)))

    @property
    def stretches(self) -> list[tuple[int, int]]:
        """The first step and the end of the training that leads up to each mark."""
        return list(zip((0, *self.marks), self.marks, strict=False))

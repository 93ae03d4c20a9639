"""How much training a run gets."""

import dataclasses
import itertools
from typing import Self

CURVE_POINTS = 10


@dataclasses.dataclass(frozen=True)
class Budget:
    """`steps` steps of `batch` examples. The validation score is taken after each of `marks`."""

    steps: int
    batch: int
    marks: tuple[int, ...]

    @classmethod
    def of_epochs(
        cls,
        epochs: int,
        batch_size: int,
        train: int,
        validation: int,
        points: int | None = None,
        steps: int | None = None,
    ) -> Self:
        """Whole passes over `train` examples, unless `steps` is given.

        By default there are fewer marks where scoring is costly.
        """
        batch = min(batch_size, train)
        steps = steps or epochs * (train // batch)
        points = points or min(CURVE_POINTS, max(4, steps * batch // (2 * validation)))
        return cls(steps, batch, _marks(steps, min(steps, points)))

    def lasting(self, steps: float) -> Self:
        """About `steps` steps, with as many marks. Marks repeat if there are too few steps."""
        whole = max(1, round(steps))
        return type(self)(whole, self.batch, _marks(whole, len(self.marks)))

    def in_batches_of(self, batch: int) -> Self:
        """The same number of examples in batches of this size, to the nearest batch."""
        return dataclasses.replace(self.lasting(self.steps * self.batch / batch), batch=batch)

    @property
    def stretches(self) -> list[tuple[int, int]]:
        """The first step and the end of the training that leads up to each distinct mark."""
        return list(itertools.pairwise(sorted({0, *self.marks})))


def _marks(steps: int, points: int) -> tuple[int, ...]:
    return tuple(max(1, point * steps // points) for point in range(1, points + 1))

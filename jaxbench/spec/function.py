"""An arm that is one pure JAX function, from a key to its scores."""

import dataclasses
from collections.abc import Sequence

from jaxbench.spec import knobs
from jaxbench.spec.errors import InputError, unknown
from jaxbench.spec.space import GivenSpace, as_space


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """An arm that trains and scores itself in JAX. Many of its runs share one compiled call.

    It is judged on a `jb.Objective`, as a script is.

    Attributes:
        train: `(key, ...) -> scores`, which takes its knobs by name. It returns the metric, or a
            dict in which each score is a number or a curve. The dict's other arrays are probes.
            It gets the experiment's `epochs` or `steps`, if that sets one.
        space: As in `jb.Arm`. Floats are traced, and each other value has a program of its own.
        name: Shown in reports.
        retune: If given, only these lists are tuned on every seed, and the others once.

    >>> def train(key, rows):
    ...     return {"loss": jax.random.normal(key, (rows,)).mean() ** 2}
    >>> few, many = (jb.Function(train, {"rows": [n]}, name=f"{n} rows") for n in (10, 10_000))
    >>> jb.run(jb.Experiment(jb.Objective("loss"), few, many)).worked
    True
    """

    train: knobs.UserFunction
    space: GivenSpace | None = None
    _: dataclasses.KW_ONLY
    name: str | None = None
    retune: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (callable(self.train) and knobs.parameters_of(self.train)):
            raise InputError("A Function needs a function whose first parameter is a random key.")
        space = as_space(self.space) if self.space else {}
        retune = (self.retune,) if isinstance(self.retune, str) else tuple(self.retune)
        for name in set(retune) - space.keys():
            raise unknown("axis to retune", name, space)
        called = self.name or knobs.name_of(self.train, "") or None
        vars(self).update(space=space, retune=retune, name=called)

    @property
    def receiver(self) -> knobs.Receiver:
        """Its parameters, after the key."""
        return knobs.Receiver.of("function", self.train, (), skip=1)

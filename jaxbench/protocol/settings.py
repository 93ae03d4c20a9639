"""The settings of an experiment, and when its results may be looked at."""

import dataclasses
from typing import ClassVar, Literal

from jaxbench.protocol.confirm import batch_ends
from jaxbench.spec.errors import InputError, require_count, require_fraction, unknown

PROTOCOLS = ("retune", "fixed")
BUDGETS = ("steps", "compute")
MAX_SEEDS = 128
MOST_SEEDS, _MOST_TRIALS = 100_000, 10_000


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `jb.run` that shape an experiment and its verdict.

    Attributes:
        narrow: Whether every seed has only one round of trials, in narrow windows. That ranks arms
            for fewer runs, but does not cover tuning luck, so no verdict may rest on it.
    """

    narrow: ClassVar[bool] = False

    seeds: int | Literal["auto"]
    seed: int = 0
    protocol: str = "retune"
    alpha: float = 0.05
    margin: float = 0.01
    max_seeds: int | None = None
    trials: int | None = None
    budget: str = "steps"
    max_runs: int | None = None

    def __post_init__(self) -> None:
        if self.seeds != "auto":
            require_count('seeds, unless "auto",', self.seeds, least=2, most=MOST_SEEDS)
        require_count("seed", self.seed, least=0)
        require_fraction("alpha", self.alpha)
        require_fraction("margin", self.margin, zero=True)
        if self.protocol not in PROTOCOLS:
            raise unknown("protocol", self.protocol, PROTOCOLS)
        if self.budget not in BUDGETS:
            raise unknown("budget", self.budget, BUDGETS)
        if self.max_seeds is not None:
            require_count("max_seeds", self.max_seeds, least=2, most=MOST_SEEDS)
            if self.seeds != "auto":
                raise InputError('max_seeds limits seeds="auto". Give both, or only seeds.')
        if self.max_runs is not None:
            require_count("max_runs", self.max_runs)
        if self.trials is not None:
            require_count("trials", self.trials, most=_MOST_TRIALS)
            if self.protocol == "fixed":
                raise InputError('protocol="fixed" trains no trials. Leave out one of the two.')

    def looks(self, rivals: int = 1) -> dict[int, float]:
        """The seeds after which a verdict may be given, each with its share of alpha.

        The shares are fixed in advance and sum to 1. A look too early to reach its own is left out.
        """
        if self.seeds != "auto":
            return {self.seeds: 1.0}
        *early, most = batch_ends(self.max_seeds or MAX_SEEDS)
        ends = [*(end for end in early if end.bit_count() == 1), most]  # Each doubling.
        while ends[1:] and 2.0 ** (1 - ends[0]) > self.alpha / rivals / len(ends):
            ends = ends[1:]
        return dict.fromkeys(ends, 1 / len(ends))

    def batches(self, rivals: int, side_by_side: bool) -> list[int]:
        """The seeds after which each batch ends.

        With `side_by_side`, no batch depends on the one before, so they end only at the looks.
        """
        looks = list(self.looks(rivals))
        return looks if side_by_side else batch_ends(looks[-1])

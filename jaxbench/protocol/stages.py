"""Both stages, for any number of arms."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxbench.protocol.confirm import Confirmed, Entrant, confirm
from jaxbench.protocol.locate import Located, locate
from jaxbench.protocol.search import Goal
from jaxbench.spec import experiment
from jaxbench.spec.errors import require_count, require_fraction, unknown
from jaxbench.spec.runs import Train
from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import Space

PROTOCOLS = ("retune", "fixed")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `jb.run` that shape an experiment and its verdict."""

    seeds: int
    seed: int
    protocol: str
    alpha: float
    margin: float

    def __post_init__(self) -> None:
        require_count("seeds", self.seeds, least=2)
        require_count("seed", self.seed, least=0)
        require_fraction("alpha", self.alpha)
        require_fraction("margin", self.margin, zero=True)
        if self.protocol not in PROTOCOLS:
            raise unknown("protocol", self.protocol, PROTOCOLS)


class Tuned(NamedTuple):
    """An arm after both stages."""

    entrant: Entrant
    located: Located
    confirmed: Confirmed


def conduct(
    arms: Sequence[experiment.Arm],
    spaces: Sequence[Space],
    settings: Settings,
    goal: Goal,
    tune: Train,
    train: Train,
) -> list[Tuned]:
    """Locate each arm with `tune`, and confirm it with `train`."""
    located = locate(arms, spaces, settings.seed, goal, tune)
    retune = settings.protocol == "retune"
    entrants = [
        Entrant(arm, space, found.best, experiment.retuned_axes(arm, space) * retune)
        for arm, space, found in zip(arms, spaces, located, strict=True)
    ]
    seeds = Seeds.of(settings.seed, range(settings.seeds))
    confirmed = confirm(entrants, seeds, goal.higher_is_better, train)
    return list(map(Tuned, entrants, located, confirmed))

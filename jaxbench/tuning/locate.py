"""The first stage: a rough place for every arm, on validation data and seeds of its own."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Literal, NamedTuple, TypeAlias

from jaxbench.spec.runs import AnyArm, Train
from jaxbench.spec.space import Config, Space
from jaxbench.tuning import exchange, spaces
from jaxbench.tuning.lines import Scored, Valley
from jaxbench.tuning.logbook import Logbook, carry_out
from jaxbench.tuning.place import RoughPlace, beginning, rough_place
from jaxbench.tuning.search import Score, Search, Trial

Began: TypeAlias = Literal["ranges", "earlier", "searched again"]
"""From the arm's own ranges, or from an earlier result. Only stored reports have the last."""


class Candidate(NamedTuple):
    """An arm to locate. `earlier` is a configuration to begin at, in place of its ranges."""

    arm: AnyArm
    space: Space
    earlier: Config | None = None


class Located(NamedTuple):
    """An arm's first stage.

    Attributes:
        trials: Every configuration that was tried.
        earlier: The configuration that it began at, if it was given one.
        runs: How many it trained.
        seconds: Their training time.
    """

    place: RoughPlace
    trials: tuple[Trial, ...] = ()
    earlier: Config | None = None
    runs: int = 0
    seconds: float = 0.0


def unsearched(config: Config) -> RoughPlace:
    """The place of an arm that has not been trained."""
    return RoughPlace(Scored(Score(0.0, 0.0), config), Valley(), {}, ())


def _each_in_a_thread(
    searches: Sequence[Search[RoughPlace]], logbooks: Sequence[Logbook], train: Train
) -> list[RoughPlace]:
    threads = ThreadPoolExecutor(max(1, len(searches)), "jaxbench-arm")
    try:
        futures = [
            threads.submit(carry_out, [search], [logbook], train)
            for search, logbook in zip(searches, logbooks, strict=True)
        ]
        for future in as_completed(futures):
            future.result()
        return [future.result()[0] for future in futures]
    finally:
        threads.shutdown(wait=False)  # After an error, closing the runner ends the other threads.


def locate(
    candidates: Sequence[Candidate],
    root: int,
    higher_is_better: bool,
    train: Train,
    separate_runs: bool = False,
) -> list[Located]:
    """Find each arm's rough place, and let it try the others'.

    Usually the arms advance in step, so that they share each call to `train`. With
    `separate_runs` each has a thread, and waits for no other until the last step. What they choose
    is the same either way. An arm with only one configuration is not trained here at all.
    """
    searched = {k: one for k, one in enumerate(candidates) if not spaces.grid(one.space, most=1)}
    logbooks = [Logbook(one.arm, root, True, higher_is_better) for one in searched.values()]
    searches = [
        rough_place(space, beginning(space, earlier), root)
        for _, space, earlier in searched.values()
    ]
    places = (_each_in_a_thread if separate_runs else carry_out)(searches, logbooks, train)
    settled = [(one.space, place) for one, place in zip(searched.values(), places, strict=True)]
    visits = [exchange.visit(space, place, settled, root) for space, place in settled]
    located = [Located(unsearched(spaces.middle(one.space))) for one in candidates]
    for k, logbook, place in zip(
        searched, logbooks, carry_out(visits, logbooks, train), strict=True
    ):
        seconds = float(logbook.runs().seconds.sum())
        located[k] = Located(place, logbook.trials(), searched[k].earlier, len(logbook), seconds)
    return located

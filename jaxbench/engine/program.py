"""All the executables that one shape of call needs."""

from collections.abc import Callable, Hashable
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

from jaxbench.engine import batching, loops, memo
from jaxbench.engine.backend import Backend
from jaxbench.engine.batching import Executable
from jaxbench.engine.feed import Feed
from jaxbench.engine.part import Part
from jaxbench.engine.plan import CallPlan
from jaxbench.engine.run import Run

T = TypeVar("T")


class Pieces(NamedTuple):
    """A long run's executables. Between their calls, the host can read and save the state."""

    advance: Executable
    start: Executable
    finish: Executable
    validate: Executable


class Program(NamedTuple):
    """A run's parts, batched by a plan. `draw` is there if the device draws the data."""

    run: Run
    plan: CallPlan
    train: Executable | Pieces
    initialise: Executable
    test: Executable
    draw: Executable | None

    def device_bytes(self) -> int:
        """What a call needs on each device besides the pool. Waits for the compiler."""
        parts = [*self, *(self.train if isinstance(self.train, Pieces) else ())]
        working = max(part.working_bytes for part in parts if isinstance(part, Executable))
        return self.plan.width * self.run.held_bytes + working


def program_for(
    run: Run, plan: CallPlan, feed: Feed, backend: Backend, compiler: Executor
) -> Program:
    """Start compiling whatever the process has not compiled yet, the slowest first."""
    settings = memo.settings()
    loop = (plan.length, plan.bounds, backend.choices.unroll)

    def batched(part: Part, same: tuple[bool, ...] = ()) -> Executable:
        once = part in (run.initialise, run.start)
        shape = batching.Shape(plan.width, plan.vectorised, same, once)
        return batching.executable(part, shape, backend, compiler, settings)

    def derived(make: Callable[[], T], *key: Hashable) -> T:
        return memo.recall((run.fingerprint, settings, *key), make)

    advance = derived(lambda: loops.repeated(run.step, *loop), "advance", loop)
    train: Executable | Pieces
    if plan.long:
        same = derived(lambda: loops.same_in_every_run(run), "same") if plan.vectorised else ()
        train = Pieces(batched(advance, same), *map(batched, (run.start, run.finish, run.validate)))
    else:
        whole = derived(lambda: loops.whole(run, feed.budget, advance), "whole", loop, feed.budget)
        train = batched(whole)
    on_device = backend.wide and feed.source.draw and not feed.source.stream
    draw = batched(feed.data.drawing) if on_device else None
    return Program(run, plan, train, batched(run.initialise), batched(run.test), draw)

"""All the executables that one shape of call needs."""

from concurrent.futures import Executor
from typing import NamedTuple

from jaxbench.engine import batching, costs, jaxprs, loops, memo
from jaxbench.engine.backend import Backend
from jaxbench.engine.batching import Executable
from jaxbench.engine.feed import Feed
from jaxbench.engine.part import Part, nbytes
from jaxbench.engine.plan import Plan
from jaxbench.engine.run import Run


class Program(NamedTuple):
    """A run's parts, batched by a plan.

    There is no `finish` if it computes nothing, and only the wide layout has a `draw`.
    """

    run: Run
    plan: Plan
    advance: Executable
    initialise: Executable
    validate: Executable
    test: Executable
    start: Executable
    finish: Executable | None
    draw: Executable | None

    def device_bytes(self) -> int:
        """What a call needs on each device. Waits until everything has compiled."""
        working = max(part.working_bytes for part in self if isinstance(part, Executable))
        return nbytes(self.run.start.takes.shared) + self.plan.width * self.run.held_bytes + working


def _is_trivial(part: Part) -> bool:
    """Whether a part is cheap, and sure to end, even in slots that hold no run."""
    names = [eqn.primitive.name for eqn in jaxprs.equations(part.jaxpr)]
    unbounded = any(name in ("while", "scan") or "callback" in name for name in names)
    return not (unbounded or costs.flops(part.jaxpr))


def program_for(run: Run, plan: Plan, feed: Feed, backend: Backend, compiler: Executor) -> Program:
    """Start compiling whatever the process has not compiled yet, the slowest first."""

    def batched(part: Part, same: tuple[bool, ...] = ()) -> Executable:
        once = part in (run.initialise, run.start)
        # Filling a state with zeros and copies compiles sooner without a loop around it.
        copies = part is run.start and plan.width > 1 and _is_trivial(part)
        shape = batching.Shape(plan.width, plan.vectorised or copies, same, once)
        return batching.executable(part, shape, backend, compiler, settings)

    settings = memo.settings()
    loop = (plan.length, plan.bounds, backend.choices.unroll)
    advance = memo.recall(
        (run.step.fingerprint, loop, settings), lambda: loops.repeated(run.step, *loop)
    )
    same: tuple[bool, ...] = ()
    if plan.vectorised:
        same = memo.recall(("same", run.fingerprint), lambda: loops.same_in_every_run(run))
    return Program(
        run,
        plan,
        batched(advance, same),
        batched(run.initialise),
        batched(run.validate),
        batched(run.test),
        batched(run.start),
        batched(run.finish) if run.finish.forwarded is None else None,
        batched(feed.drawing) if backend.wide else None,
    )

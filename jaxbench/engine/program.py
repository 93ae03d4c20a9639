"""A run, repeated over a chunk and over devices, as one compiled program."""

import collections
import dataclasses
import functools
import hashlib
import types
import uuid
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxbench.engine import jaxprs
from jaxbench.engine.backend import Backend, Plan
from jaxbench.engine.cpu import rewrites
from jaxbench.engine.inputs import Feed, digest, nbytes, shapes_of
from jaxbench.engine.recipe import Recipe
from jaxbench.engine.run import Carry, Given, Run, build_run, in_one_go
from jaxbench.spec.experiment import model_of

_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
_REMEMBERED = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """A chunk's computation, which may still be compiling.

    The executable takes `(counts, given, carry, pool, start, stop)` and returns the new carry.
    `given` and `carry` have `plan.slots` rows for each device, of which `counts[device]` are used.
    """

    fingerprint: str
    executable: "Future[Any]"
    plan: Plan
    carry: Carry
    parameters: int
    step_flops: int
    x64: bool = dataclasses.field(default_factory=lambda: jax.config.values["jax_enable_x64"])

    @functools.cached_property
    def device_bytes(self) -> int:
        """What a call needs on each device, or 0 if XLA cannot say. Asking takes milliseconds."""
        use = self.executable.result().memory_analysis()
        if not use:
            return 0
        return int(use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes)


_programs: collections.OrderedDict[Hashable, Program] = collections.OrderedDict()


def _recall(key: Hashable, make: Callable[[], Program]) -> Program:
    """The program stored under `key`, made if it is new or failed to compile."""
    program = _programs.pop(key, None)
    if program is None or (program.executable.done() and program.executable.exception()):
        program = make()
    _programs[key] = program
    while len(_programs) > _REMEMBERED:
        _programs.popitem(last=False)
    return program


def _is_library_code(function: object) -> bool:
    return (
        isinstance(function, types.FunctionType)
        and function.__closure__ is None
        and function.__globals__.get("__name__", "").startswith(("optax.", "jaxbench.tracks."))
    )


def _library_key(recipe: Recipe, feed: Feed, backend: Backend) -> Hashable | None:
    """An identity for a program made of library code alone, which need not be traced again.

    A user's functions are traced for every experiment, since they may read globals or files that
    have changed. Their program is then recognised by its text, so it still compiles only once.
    """
    arm, track, pool = recipe.arm, feed.track, feed.example.pool
    functions = (arm.optimizer, track.loss, track.metric, pool and pool.fetch)
    model = model_of(arm, track)
    if arm.penalty or not isinstance(model, str):
        return None
    if not all(function is None or _is_library_code(function) for function in functions):
        return None
    knobs = (recipe.static_key, recipe.traced, recipe.positive)
    shapes = repr((feed.shapes, shapes_of(feed.pool), track.outputs, track.batch_size))
    return functions, model, knobs, shapes, backend, repr(jax.config.values)


def shardings(backend: Backend) -> tuple[NamedSharding, NamedSharding]:
    """The placement of arrays with a row for each run, and of arrays that every device needs."""
    mesh = Mesh(np.array(backend.devices), ("runs",))
    return NamedSharding(mesh, PartitionSpec("runs")), NamedSharding(mesh, PartitionSpec())


def _over_slots(run: Run, backend: Backend) -> Callable[..., Carry]:
    """One device's share of a chunk."""

    def side_by_side(counts: Any, given: Given, carry: Carry, *shared: Any) -> Carry:
        return jax.vmap(lambda given, carry: run.advance(given, carry, *shared))(given, carry)

    def in_turn(counts: Any, given: Given, carry: Carry, *shared: Any) -> Any:
        def one(slot: jax.Array, carries: Carry) -> Any:
            read = functools.partial(jax.lax.dynamic_index_in_dim, index=slot, keepdims=False)
            write = functools.partial(jax.lax.dynamic_update_index_in_dim, index=slot, axis=0)
            result = run.advance(*jax.tree.map(read, (given, carries)), *shared)
            return jax.tree.map(write, carries, result)

        return jax.lax.fori_loop(0, counts[0], one, carry)

    share = side_by_side if backend.vectorise else in_turn
    return jaxprs.rewritten(share, rewrites.unbatch_lapack) if backend.on_cpu else share


def _trace(run: Run, plan: Plan, feed: Feed, backend: Backend) -> Any:
    devices = len(backend.devices)
    train = _over_slots(run, backend)
    placement: dict[str, Any] = {}
    if devices > 1:
        split, whole = shardings(backend)
        specs = (split.spec,) * 3 + (whole.spec,) * 3
        train = jax.shard_map(
            train, mesh=split.mesh, in_specs=specs, out_specs=split.spec, check_vma=False
        )
        placement = {"in_shardings": (split,) * 3 + (whole,) * 3, "out_shardings": split}
    # Were unused inputs dropped, programs that read different knobs could have the same text.
    jitted = jax.jit(train, keep_unused=True, **placement)
    rows = jax.tree.map(
        lambda one: jax.ShapeDtypeStruct((devices * plan.slots, *one.shape), one.dtype),
        (run.given, run.carry),
    )
    step = jax.ShapeDtypeStruct((), np.int32)
    counts = jax.ShapeDtypeStruct((devices,), np.int32)
    return jitted.trace(counts, *rows, shapes_of(feed.pool), step, step)


def _fingerprint(traced: Any, lowered: Any, run: Run) -> str:
    """A hash of what the program computes, with its constants and its knobs' and probes' names."""
    state = hashlib.sha256(f"{jax.__version__}{run.given}{run.carry}{lowered.as_text()}".encode())
    constants = (c for c in traced.jaxpr.consts if isinstance(c, np.ndarray))
    state.update(digest(constants))
    if any("callback" in eqn.primitive.name for eqn in jaxprs.equations(traced.jaxpr)):
        state.update(uuid.uuid4().bytes)  # What a Python callback does cannot be hashed.
    return state.hexdigest()


def _compile(lowered: Any, on_cpu: bool) -> Any:
    try:
        return lowered.compile(_CPU_OPTIONS if on_cpu else None)
    except jax.errors.JaxRuntimeError as error:
        if "compile option" not in str(error):  # XLA renames its options between releases.
            raise
        return lowered.compile()


def program_for(
    recipe: Recipe, feed: Feed, backend: Backend, compiler: ThreadPoolExecutor
) -> Program:
    """Trace the recipe, and start compiling it unless the same program was compiled before."""

    def traced_afresh() -> Program:
        run = build_run(recipe, feed, backend.on_cpu)
        held = nbytes(run.given) + 3 * nbytes(run.carry)
        backend.calls_that_fit(held + nbytes(feed.pool))
        plan = backend.plan(feed.steps, run.step_flops, held, run.working_bytes)
        if plan.segment == feed.steps:
            run = in_one_go(run, feed.steps)
        traced = _trace(run, plan, feed, backend)
        lowered = traced.lower()
        fingerprint = _fingerprint(traced, lowered, run)

        def compiled_afresh() -> Program:
            executable = compiler.submit(_compile, lowered, backend.on_cpu)
            return Program(fingerprint, executable, plan, run.carry, run.parameters, run.step_flops)

        return _recall((fingerprint, plan, backend), compiled_afresh)

    key = _library_key(recipe, feed, backend)
    return traced_afresh() if key is None else _recall(key, traced_afresh)

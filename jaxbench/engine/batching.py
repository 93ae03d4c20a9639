"""A part of one run, repeated over a call's slots and devices, and compiled."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxbench.engine import jaxprs, memo
from jaxbench.engine.backend import Backend
from jaxbench.engine.cpu import options as cpu_options
from jaxbench.engine.cpu import rewrites
from jaxbench.engine.part import Part, Tree, shapes_of

OverSlots = Callable[[jax.Array, Tree, Tree, Tree], tuple[Tree, Tree]]
"""`(counts, shared, per_run, state) -> (state, result)`; `counts[device]` slots are in use."""

OptionValue = Any
"""The value of one of XLA's options: a flag, a count or a name."""


class Shape(NamedTuple):
    """How a part is batched.

    Attributes:
        width: The slots on each device.
        vectorised: Whether they go under `vmap`, or one after another.
        same: The leaves of the state that `vmap` need not batch.
        once: Whether the part runs once a run, so that compiling it costs more than running it.
    """

    width: int
    vectorised: bool
    same: tuple[bool, ...]
    once: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Executable:
    """A batched part, which may still be compiling. It takes and gives flat lists of arrays."""

    part: Part
    shape: Shape
    compiled: "Future[jax.stages.Compiled]"

    @property
    def name(self) -> str:
        """The name of the part."""
        return self.part.name

    @functools.cached_property
    def working_bytes(self) -> int:
        """What it needs on each device besides its arguments; 0 if XLA cannot say."""
        memory = self.compiled.result().memory_analysis()
        if not memory:
            return 0
        return int(
            memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        )

    def __call__(
        self, counts: jax.Array, shared: list[Tree], per_run: list[Tree], state: list[Tree]
    ) -> Tree:
        return self.compiled.result()(counts, shared, per_run, state)


def _side_by_side(part: Part, same: tuple[bool, ...]) -> OverSlots:
    axes = [None if flag else 0 for flag in same] or 0

    def over_slots(
        counts: jax.Array, shared: Tree, per_run: Tree, state: Tree
    ) -> tuple[Tree, Tree]:
        if same:
            state = [leaf[0] if flag else leaf for leaf, flag in zip(state, same, strict=True)]
        return jax.vmap(part, (None, 0, axes))(shared, per_run, state)

    return over_slots


def _in_turn(part: Part, width: int) -> OverSlots:
    def over_slots(
        counts: jax.Array, shared: Tree, per_run: Tree, state: Tree
    ) -> tuple[Tree, Tree]:
        def run_slot(slot: jax.Array, so_far: Tree) -> Tree:
            read = functools.partial(jax.lax.dynamic_index_in_dim, index=slot, keepdims=False)
            write = functools.partial(jax.lax.dynamic_update_index_in_dim, index=slot, axis=0)
            slot_inputs, slot_state = jax.tree.map(read, (per_run, so_far[0]))
            return jax.tree.map(write, so_far, part(shared, slot_inputs, slot_state))

        if width == 1:
            alone = part(shared, *jax.tree.map(lambda leaf: leaf[0], (per_run, state)))
            state, result = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], alone)
        else:
            blank = jax.tree.map(jnp.zeros_like, shapes_of(part.result, width))
            state, result = jax.lax.fori_loop(0, counts[0], run_slot, (state, blank))
        return state, result

    return over_slots


def _lower(part: Part, over_slots: OverSlots, width: int, backend: Backend) -> jax.stages.Lowered:
    devices = len(backend.devices)
    shapes = (shapes_of(part.takes.shared), *shapes_of(part.takes[1:], devices * width))
    if backend.platform == "cpu":
        over_slots = jaxprs.rewritten(over_slots, rewrites.any_of)

    def flat(counts: jax.Array, *leaves: list[jax.Array]) -> Tree:
        trees = map(jax.tree.unflatten, map(jax.tree.structure, shapes), leaves)
        state, result = over_slots(counts, *trees)
        return jax.tree.leaves(state), jax.tree.leaves(result)

    flat.__name__ = part.name  # Profiles and JAX's compile log show it.
    jitted = jax.jit(flat, donate_argnums=3)
    if devices > 1:
        split = backend.by_run
        places = (split, NamedSharding(split.mesh, PartitionSpec()), split, split)
        specs = tuple(place.spec for place in places)
        per_device = jax.shard_map(
            flat, mesh=split.mesh, in_specs=specs, out_specs=split.spec, check_vma=False
        )
        jitted = jax.jit(per_device, donate_argnums=3, in_shardings=places, out_shardings=split)
    counts = jax.ShapeDtypeStruct((devices,), np.int32)
    return jitted.lower(counts, *map(jax.tree.leaves, shapes))


def compile_options(backend: Backend, once: bool = False) -> dict[str, OptionValue]:
    """XLA's options for the engine's programs, and for no others in the process."""
    if backend.platform == "cpu":
        if once or backend.choices.quick:
            return cpu_options.OPTIONS | cpu_options.QUICK
        return dict(cpu_options.OPTIONS)
    choices = backend.choices
    options = dict[str, OptionValue]()
    if backend.platform == "gpu":
        options["xla_gpu_deterministic_ops"] = choices.deterministic
        if choices.deterministic:
            # Without autotuning, XLA takes Triton's first tiling of a product, and may find none.
            options["xla_gpu_enable_triton_gemm"] = False
        if choices.autotune >= 0:
            options["xla_gpu_autotune_level"] = choices.autotune
        if choices.command_buffers:
            options["xla_gpu_enable_command_buffer"] = (
                "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE"
            )
    return options


@functools.cache
def _is_known(name: str, value: OptionValue) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _compile(
    lowered: jax.stages.Lowered, options: Mapping[str, OptionValue]
) -> jax.stages.Compiled:
    try:
        return lowered.compile(dict(options))
    except jax.errors.JaxRuntimeError:  # XLA renames its options between releases.
        known = {name: value for name, value in options.items() if _is_known(name, value)}
        if known == options:
            raise
        return lowered.compile(known)


def executable(
    part: Part, shape: Shape, backend: Backend, compiler: Executor, settings: Hashable
) -> Executable:
    """Start compiling `part`, unless that was done before under these `memo.settings`."""
    options = compile_options(backend, shape.once)

    def start() -> Executable:
        over_slots = (
            _side_by_side(part, shape.same) if shape.vectorised else _in_turn(part, shape.width)
        )
        lowered = _lower(part, over_slots, shape.width, backend)
        return Executable(part, shape, compiler.submit(_compile, lowered, options))

    def failed(earlier: Executable) -> bool:
        return earlier.compiled.done() and earlier.compiled.exception() is not None

    key = (part.fingerprint, shape, backend.devices, repr(options), settings)
    return memo.recall(key, start, failed)

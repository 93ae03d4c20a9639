"""Compile the wide layout for an H100, on a machine that has no GPU, and inspect the programs.

    pip install --no-deps nvidia-cuda-nvcc-cu12 jax-cuda12-plugin==V jax-cuda12-pjrt==V
    python scripts/h100.py              # V is jaxlib's version

The programs cannot run here, but their text and their memory show what the GPU would be given.
"""

import argparse
import contextlib
import dataclasses
import importlib.metadata
import itertools
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import optax
from jax.experimental import topologies
from peers import work

import jaxbench as jb
from jaxbench.engine import backend, batching, choices, plan
from jaxbench.engine.part import nbytes, shapes_of
from jaxbench.engine.program import Pieces, Program, program_for
from jaxbench.engine.trainer import Trainer
from jaxbench.spec import catalog
from jaxbench.spec.runner import RunnerOptions

MEMORY = 84_942_979_072
CARD = {
    "threads_per_block_limit": 1024, "threads_per_warp": 32, "threads_per_core_limit": 2048,
    "shared_memory_per_block": 49_152, "shared_memory_per_block_optin": 232_448,
    "shared_memory_per_core": 233_472, "core_count": 132, "fpus_per_core": 128,
    "block_dim_limit_x": 2**31 - 1, "block_dim_limit_y": 65_535, "block_dim_limit_z": 65_535,
    "thread_dim_limit_x": 1024, "thread_dim_limit_y": 1024, "thread_dim_limit_z": 64,
    "registers_per_core_limit": 65_536, "registers_per_block_limit": 65_536,
    "memory_bandwidth": 3_352_320_000_000, "l2_cache_size": 52_428_800, "clock_rate_ghz": 1.98,
    "device_memory_size": MEMORY, "cuda_compute_capability": "{major: 9}",
    "driver_version": '"13.0.0"', "runtime_version": '"12.8.0"', "dnn_version": '"9.10.0"',
    "compile_time_toolkit_version": '"12.8.0"', "cub_version": '"3.1.2"',
}  # fmt: skip
"""The card's figures, as the fields of XLA's `GpuDeviceInfoProto`."""

RUNS = 1024
WORKSPACE = 2**25
"""What cuBLAS may take for itself, however few the runs."""


def h100() -> backend.Backend:
    """A device that can only be compiled for, with the choices that a real one gets."""
    figures = " ".join(f"{name}: {value}" for name, value in CARD.items())
    text = f'gpu_device_info {{{figures}}} platform_name: "CUDA"'
    text += " dnn_version_info {major: 9 minor: 10}"
    card = topologies.get_topology_desc("h100", "cuda", target_config=text, topology="1x1x1")
    return backend.Backend(tuple(card.devices), 2, MEMORY, True, choices.ACCELERATOR)


class Compiled(NamedTuple):
    """One call's program, the bytes that its runs share, and the plan's guess at its memory."""

    program: Program
    shared_bytes: int
    estimate: float

    @property
    def executables(self) -> list[batching.Executable]:
        """Every part that the call dispatches."""
        train = self.program.train
        parts = [*self.program, *(train if isinstance(train, Pieces) else ())]
        return [part for part in parts if isinstance(part, batching.Executable)]


def compiled(track: jb.Track, arm: jb.Arm, card: backend.Backend) -> Compiled:
    """The program of a sweep of `RUNS` runs."""
    place = jax.sharding.SingleDeviceSharding(card.devices[0])

    def on_the_card(tree: Any, *rows: int) -> Any:
        shapes = shapes_of(tree, *rows)
        return jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place), shapes
        )

    with (
        mock.patch.object(backend, "detect", return_value=card),
        mock.patch.object(batching, "shapes_of", on_the_card),
        contextlib.closing(Trainer(track, RunnerOptions(), None)) as trainer,
    ):
        _, run, rewritten, feed = trainer.tracer(arm, {"learning_rate": 1e-3})
        shape = plan.calls_for(
            RUNS, run, feed.budget, card, most=plan.slots_that_fit(rewritten, card)
        )[1]
        program = program_for(rewritten, shape, feed, card, trainer._compiler)
        program.device_bytes()
    return Compiled(program, nbytes(feed.shared_shapes), shape.width * plan.run_bytes(rewritten))


def faults(made: Compiled) -> Iterator[str]:
    """What is wrong with a compiled call."""
    for part in made.executables:
        text, use = part.compiled.result().as_text() or "", part.compiled.result().memory_analysis()
        loops = [line for line in text.splitlines() if " while(" in line]
        if any(re.search(r'op_name="[^"]*scatter[^"/]*"', line) for line in loops):
            yield f"{part.name}: a scatter became a serial loop"
        own = made.program.plan.width * nbytes(part.part.takes[1:])
        given = use.argument_size_in_bytes + nbytes(part.part.jaxpr.consts) if use else 0
        if given > 1.01 * (made.shared_bytes + own) + 2**20 or own > made.estimate:
            yield f"{part.name}: frozen weights or data are held more than once"
    if made.program.device_bytes() > made.estimate + WORKSPACE:
        yield "it needs more memory than the plan allowed for"


def inspected(track: jb.Track, arm: jb.Arm, card: backend.Backend) -> tuple[str, list[str]]:
    """A call's width and memory as cells of a table, and its faults."""
    try:
        made = compiled(track, arm, card)
    except RuntimeError as error:
        if "Unknown backend" not in str(error):
            raise
        return " | | ", ["it calls the host"]  # Only a callback needs a real device to be lowered.
    sizes = f"{made.program.device_bytes() / 1e6:,.0f} | {made.estimate / 1e6:,.0f}"
    return f"{made.program.plan.width} | {sizes}", list(faults(made))


def _wide_layer(frozen: bool, call_python: bool = False) -> jb.Arm:
    """A model with 16 MB that it does not train: frozen, or else a constant of its program."""
    base = np.random.default_rng(0).normal(size=(2048, 2048)).astype(np.float32)

    def init(key: jax.Array) -> dict[str, Any]:
        own = {"in": jax.random.normal(key, (10, 2048)), "out": np.zeros((2048, 1), np.float32)}
        return own | ({"base": base} if frozen else {})

    def apply(params: dict[str, Any], x: jax.Array) -> Any:
        x = jax.pure_callback(np.tanh, x, x, vmap_method="expand_dims") if call_python else x
        return jax.nn.tanh(x @ params["in"] @ params.get("base", base)) @ params["out"]

    return jb.Arm(optax.adam, model=(init, apply), frozen={"base": base} if frozen else None)


def with_faults_put_back(card: backend.Backend) -> Iterator[tuple[str, list[str]]]:
    """For each check, the words of its fault and what it finds where that fault is present."""
    tabular, options = work.track("tabular"), batching.compile_options
    yield "calls the host", inspected(tabular, _wide_layer(True, True), card)[1]
    yield "more than once", inspected(tabular, _wide_layer(False), card)[1]
    with mock.patch.object(plan, "run_bytes", lambda run: run.held_bytes):
        yield "more memory", inspected(tabular, jb.Arm(optax.adam), card)[1]
    serial = {"xla_disable_hlo_passes": "scatter_determinism_expander,scatter-determinism-expander"}
    lookup = (lambda key: np.ones((8, 16), np.float32)), lambda table, x: table[x]
    tokens = dataclasses.replace(work.track("sequence"), outputs=16, epochs=1)
    with mock.patch.object(batching, "compile_options", lambda *given: options(*given) | serial):
        yield "serial loop", inspected(tokens, jb.Arm(optax.adam, model=lookup), card)[1]


def main() -> int:
    """Print each program's memory and faults. Returns 1 if any has one, or if a check is blind."""
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    compiler = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file(
        "nvidia/cuda_nvcc"
    )
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={compiler}"
    jax.config.update("jax_platforms", "cpu")
    card, wrong = h100(), False
    cases = {
        name: (work.track(name), jb.Arm(optax.adam)) for name in (*catalog.TRACKS, *work.LARGE)
    }
    for name, size in itertools.product(catalog.SIZED_TRACKS, catalog.SIZES[1:]):
        cases[f"{name}, {size}"] = jb.Track.named(name, size), jb.Arm(optax.adam)
    cases["frozen weights"] = work.track("tabular"), _wide_layer(frozen=True)
    print("| work | runs in a call | MB | planned MB | faults |\n|---|---|---|---|---|")
    for name, (track, arm) in cases.items():
        cells, found = inspected(track, arm, card)
        print(f"| {name} | {cells} | {'; '.join(found)} |", flush=True)
        wrong |= bool(found)
    for words, found in with_faults_put_back(card):
        caught = any(words in fault for fault in found)
        print(
            f"With its fault put back, '{words}' is {'caught' if caught else 'MISSED'}.", flush=True
        )
        wrong |= not caught
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())

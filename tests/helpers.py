"""A toy problem that compiles quickly, and a plain loop to check the engine against."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import unittest.mock
from importlib import resources

import jax
import jax.numpy as jnp
import jsonschema
import numpy as np
import optax

import jaxbench as jb
from jaxbench.engine import batching, choices
from jaxbench.spec.budget import Budget
from jaxbench.spec.seeds import Seed, Stream
from jaxbench.tracks.order import batch_rows
from jaxbench.tracks.track import draw_data, source_of


def draw_line(rng):
    x = rng.normal(size=(3, 40, 3))
    y = x @ np.array([1.0, -2.0, 0.5]) + 0.3 * rng.normal(size=(3, 40))
    return jb.Splits(*zip(x, y, strict=True))


def mse(outputs, targets):
    return ((outputs - targets) ** 2).mean()


LINEAR = (lambda key: {"w": jnp.zeros((3, 1))}, lambda params, x: x @ params["w"])
LINE = jb.Track("line", draw_line, mse, model=LINEAR, epochs=10, batch_size=10)


def toy(idea, baseline=None, track=LINE, **fields):
    return jb.Experiment(track, baseline or jb.Arm(optax.sgd), idea, **fields)


def short(name, epochs=1):
    return dataclasses.replace(jb.Track.named(name), epochs=epochs)


def seed_data(track, number=0):
    """What a seed trains on: its batches, validation and test examples, unit and initial key."""
    seed, source = Seed(0, number), source_of(track)
    draw, keys = draw_data(track, seed), seed.keys()
    budget = Budget.of_epochs(track.epochs, track.batch_size, draw.length(0), draw.length(1))
    order = (keys[Stream.ORDER], draw.size(0), budget.batch)
    batches = [source.take(draw, 0, batch_rows(*order, step)) for step in range(budget.steps)]
    _, validation, test = parts(track, number)
    return batches, validation, test, source.unit(draw), jax.random.wrap_key_data(keys[Stream.INIT])


def parts(track, number=0):
    """A seed's training, validation and test examples."""
    draw = draw_data(track, Seed(0, number))
    return [source_of(track).take(draw, part, slice(draw.size(part))) for part in range(3)]


@jax.default_matmul_precision("float32")
def plain_loop(track, model, optimizer, number=0):
    """Train a linen regression model step by step, with none of the engine."""
    batches, validation, test, unit, key = seed_data(track, number)

    def loss(params, x, y):
        return mse(model.apply({"params": params}, x).reshape(y.shape), y)

    @jax.jit
    def step(params, state, x, y):
        updates, state = optimizer.update(jax.grad(loss)(params, x, y), state, params)
        return optax.apply_updates(params, updates), state

    params = jax.jit(model.init)(key, batches[0][0])["params"]
    state = optimizer.init(params)
    for batch in batches:
        params, state = step(params, state, *batch)
    return [unit * float(jax.jit(loss)(params, *split)) for split in (validation, test)]


@contextlib.contextmanager
def compilations():
    """Collect one entry for each program that JAX compiles or loads from its disk cache."""
    _watchers.append(seen := [])
    try:
        yield seen
    finally:
        _watchers.pop()


def _listen(event, duration, **_):
    if event.endswith("backend_compile_duration"):
        for seen in _watchers:
            seen.append(event)


_watchers = []
jax.monitoring.register_event_duration_secs_listener(_listen)


@contextlib.contextmanager
def dispatches():
    """Collect the part's name, the plan's shape and the arguments of each call to a device."""
    seen, call = [], batching.Executable.__call__

    def spy(executable, *arguments):
        seen.append((executable.name, executable.shape, arguments))
        return call(executable, *arguments)

    with unittest.mock.patch.object(batching.Executable, "__call__", spy):
        yield seen


def findings(report):
    document = report.to_dict()
    found = document.get("bench_report", document)["findings"]
    return {(finding["code"], finding["arm"], finding["severity"]) for finding in found}


def validate(document, kind=None):
    kind = kind or (
        document["kind"]
        if document["kind"] in ("suite", "benchmark", "sweep", "campaign")
        else "report"
    )
    schema = json.loads(
        resources.files("jaxbench.report").joinpath(f"{kind}.schema.json").read_text()
    )
    jsonschema.validate(json.loads(json.dumps(document, allow_nan=False)), schema)


def start_python(*arguments, cwd=None, **env):
    path = os.pathsep.join(filter(None, [os.path.dirname(__file__), os.getenv("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path} | env,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0, timeout=150):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out


def python(*arguments, **options):
    """The output of a new interpreter, which is ended if it hangs."""
    return finish(start_python(*arguments, **options))


PEAK_KILOBYTES = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
"""Code for a child process. Unlike `getrusage`, it does not count the parent's peak."""


@contextlib.contextmanager
def with_choices(**changes):
    """Change some of the engine's choices, on every kind of device."""
    kinds = {k: dataclasses.replace(getattr(choices, k), **changes) for k in ("CPU", "ACCELERATOR")}
    with unittest.mock.patch.multiple(choices, **kinds):
        yield

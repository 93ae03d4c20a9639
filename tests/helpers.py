"""A toy problem that compiles quickly, and a plain loop to check the engine against."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
from importlib import resources

import jax
import jax.numpy as jnp
import jsonschema
import numpy as np
import optax

import jaxbench as jb
from jaxbench.engine.inputs import Feed
from jaxbench.spec.seeds import Seed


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
    draw, inputs = Feed(track, 0)(Seed(0, number))
    batches = [draw.take(0, rows) for rows in inputs.order]
    key = jax.random.wrap_key_data(inputs.keys.init)
    return batches, draw.take(1, slice(None)), draw.take(2, slice(None)), draw.unit, key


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
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def findings(report):
    document = report.to_dict()
    found = document.get("bench_report", document)["findings"]
    return {(finding["code"], finding["arm"], finding["severity"]) for finding in found}


def validate(document):
    schema = json.loads(
        resources.files("jaxbench.report").joinpath("report.schema.json").read_text()
    )
    jsonschema.validate(json.loads(json.dumps(document, allow_nan=False)), schema)


def start_python(*arguments, cwd=None, **env):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.path.dirname(__file__)} | env,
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

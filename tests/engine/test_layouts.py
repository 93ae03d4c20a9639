"""The two layouts draw the same data and compute the same thing."""

import contextlib
import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from helpers import LINE, dispatches, plain_loop, short, toy, with_choices

import jaxbench as jb
from jaxbench.engine import backend, feed, jaxprs
from jaxbench.engine.trainer import Trainer
from jaxbench.learners import optimizers
from jaxbench.spec import catalog
from jaxbench.spec.runner import RunnerOptions
from jaxbench.spec.seeds import Seeds

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(90, 3)), columns=list("aby")).assign(
    g=RNG.integers(9, size=90)
)
FRAME.loc[::7, "a"] = np.nan
IMAGES = RNG.integers(256, size=(60, 6, 6, 2), dtype=np.uint8)
TRACKS = {
    **{name: lambda _, name=name: short(name, 2) for name in catalog.TRACKS},
    "groups": lambda _: jb.Track.from_table(FRAME, "y", group="g", epochs=3),
    "time": lambda _: jb.Track.from_table(FRAME, "y", time="g", test=FRAME[:9], epochs=3),
    "bytes": lambda _: jb.Track.from_arrays(IMAGES, np.arange(60) % 3, epochs=2),
    "text": lambda write: jb.Track.from_text(write("abracadabra " * 99), context=4, epochs=2),
}


@pytest.mark.parametrize("name", TRACKS)
def test_numpy_and_jax_draw_the_same_data(name, write):
    data = feed.data_for(TRACKS[name](write), backend.detect(), 0)
    seeds = Seeds.of(3, range(3))
    on_host, units = data.from_host(seeds, np.arange(3), 3)
    draw = jax.jit(jax.vmap(data.drawing, (None, 0)))(data.pool, seeds.keys())[1]
    np.testing.assert_allclose(draw.unit, units, rtol=1e-5)
    on_device = draw._replace(unit=None)
    for ours, theirs in zip(*map(jax.tree.leaves, (on_device, on_host.draw)), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=2e-4 if ours.dtype.kind == "f" else 0)


@pytest.mark.parametrize("name", ["vision", "sequence", "dynamics", "groups"])
@pytest.mark.slow
def test_the_layouts_agree_and_each_repeats_itself(name, monkeypatch):
    def sweep(layout):
        monkeypatch.setenv("JAXBENCH_LAYOUT", layout)
        return jb.sweep(track, jb.Arm(optax.sgd), [{"learning_rate": 0.02}], seeds=3)

    track = dataclasses.replace(TRACKS[name](None), epochs=1, metric=None, higher_is_better=False)
    loop, wide, again = map(sweep, ("loop", "wide", "wide"))
    np.testing.assert_allclose(wide.probes["loss"], loop.probes["loss"], rtol=1e-3)
    np.testing.assert_allclose(wide.curves, loop.curves, rtol=1e-3)
    np.testing.assert_allclose(wide.test, loop.test, rtol=1e-3)
    np.testing.assert_array_equal(again.curves, wide.curves)


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.Conv(4, (3, 3), 2)(nn.relu(nn.Conv(4, (3, 3))(x))).mean(axis=(1, 2)))


PIXELS = jb.Track.from_arrays(IMAGES, IMAGES.mean(axis=(1, 2, 3)), model=Convolutional(), epochs=7)


def traced(track, arm=None, precision=None):
    with contextlib.closing(Trainer(track, RunnerOptions(precision=precision), None)) as trainer:
        return trainer.tracer(arm or jb.Arm(optax.sgd), {"learning_rate": 0.05})


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.slow
def test_convolutions_take_the_form_that_suits_the_size(layout, alone):
    with with_choices(alone_density=1 if alone else 1e9), dispatches() as seen:
        _, written, compiled, _ = traced(PIXELS)
        grid = jb.sweep(PIXELS, jb.Arm(optax.sgd), [{"learning_rate": 0.05}], seeds=2)
    assert compiled.convolves == alone == (seen[-1][1].width == 1)
    expected = plain_loop(PIXELS, Convolutional(), optax.sgd(0.05), 1)
    assert [grid.validation[0, 1], grid.test[0, 1]] == pytest.approx(expected, rel=1e-3)
    # Forward and two gradients, less the first layer's input gradient, at a batch of 16.
    first, second, last = 36 * 9 * 2 * 4, 9 * 9 * 4 * 4, 4
    assert written.step_flops == 2 * 16 * (2 * first + 3 * second + 3 * last)


def test_a_split_is_scored_in_blocks_whatever_its_size():
    def largest(rows):
        def draw(rng):
            tokens = rng.integers(50, size=(rows, 16))
            return jb.Splits((tokens[:16], tokens[:16]), (tokens, tokens), (tokens, tokens))

        run = traced(dataclasses.replace(short("sequence"), draw=draw, outputs=50)).written
        return max(v.aval.size for eqn in jaxprs.equations(run.test.jaxpr) for v in eqn.outvars)

    assert largest(5_120) == largest(640) < 640 * 16 * 50


@pytest.mark.parametrize("name", ["adamw", "lbfgs", "muon", "sam"])
def test_tracing_again_gives_the_same_fingerprint(name):
    def fingerprint():
        arm = jb.Arm(lambda learning_rate: optimizers.available()[name](learning_rate))
        return traced(track, arm).written.fingerprint

    track = PIXELS if name == "adamw" else LINE
    assert fingerprint() == fingerprint() != traced(track).written.fingerprint


def test_a_python_callback_is_never_taken_for_the_same_program(tmp_path):
    def scaled(lr):
        shape = jax.ShapeDtypeStruct((), np.float32)
        return optax.sgd(lr * jax.pure_callback(gain, shape, vmap_method="sequential"))

    def gain():
        return np.float32(factor)

    scores = []
    for factor in (0.1, 1.0):  # noqa: B007
        scores.append(jb.sweep(LINE, jb.Arm(scaled), [{"lr": 0.1}], seeds=1, out=tmp_path).test)
    assert scores[1] < scores[0] / 2


def products(part):
    eqns = [e for e in jaxprs.equations(part.jaxpr) if e.primitive.name == "dot_general"]
    return {(str(e.invars[0].aval.dtype), str(e.params["precision"][0])) for e in eqns}


@pytest.mark.slow
def test_bfloat16_rounds_the_models_products_and_nothing_else(layout):
    def spy(learning_rate):
        return jb.from_optax(
            optax.sgd(learning_rate), probe=lambda s: {"w": s.params["Dense_2"]["bias"]}
        )

    track, config = short("tabular", 2), [{"learning_rate": 0.05}]
    run = traced(track, precision="bfloat16").written
    assert products(run.step) == {("bfloat16", "DEFAULT")}
    assert products(run.test) == {("float32", "HIGHEST")}
    exact, rounded = (
        jb.sweep(track, jb.Arm(spy), config, seeds=2, precision=p) for p in ("float32", "bfloat16")
    )
    assert rounded.probes["w"].dtype == np.float32
    assert 1e-5 < np.abs(rounded.test / exact.test - 1).max() < 0.05


@pytest.mark.slow
def test_a_report_records_the_precision_that_was_used():
    def math_check():
        (eqn,) = jax.make_jaxpr(jnp.dot)(np.eye(2), np.eye(2)).eqns
        return eqn.params["precision"][0] == jax.lax.Precision.HIGHEST

    def used(precision):
        with jax.default_matmul_precision("bfloat16"):
            report = jb.run(experiment, seeds=2, precision=precision).to_dict()["bench_report"]
        assert report["mechanism_signature"]["math_check"]["pass"]
        return report["precision"]

    experiment = toy(jb.Arm(optax.adam), math_check=math_check)
    assert used("bfloat16") == "bfloat16"
    assert used("tensorfloat32") == used(None)
    assert used(None) == "float32" or jax.default_backend() != "cpu"

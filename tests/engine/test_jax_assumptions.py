"""The engine against JAX's own behaviour."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbench as jb


def _draw(rng):
    x = rng.normal(size=(3, 32, 4))
    return jb.Splits(*zip(x, x.sum(-1), strict=True))


LINE = jb.Track("line", _draw, loss=lambda o, y: ((o - y) ** 2).mean(), epochs=2, batch_size=16)


def _init(key):
    return {"w": jax.random.normal(key, (4, 1))}


def _scores(model, rate=0.01, seeds=2, **options):
    arm, configs = jb.Arm(optax.sgd, model=model), [{"learning_rate": rate}]
    return jb.sweep(LINE, arm, configs, seeds=seeds, points=1, **options).test


def _real_out_of_memory():
    """What JAX itself raises when a program that has run before finds no memory."""
    import resource

    import psutil

    one = np.float32(1)
    program = jax.jit(lambda x: jnp.broadcast_to(x, (50_000_000,)) + 0).lower(one).compile()
    program(one).block_until_ready()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, limits[1]))
    try:
        with pytest.raises(Exception, match="RESOURCE_EXHAUSTED") as caught:
            program(one).block_until_ready()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    return caught.value


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.slow
def test_out_of_memory_on_a_programs_later_call_narrows_the_width(monkeypatch):
    """From a program's second call on, jaxlib raises RESOURCE_EXHAUSTED as a ValueError."""
    from jaxbench.engine import batching

    errors, call = [_real_out_of_memory()], batching.Executable.__call__

    def once(executable, *arguments):
        if errors and executable.name == "train":
            raise errors.pop()
        return call(executable, *arguments)

    monkeypatch.setenv("JAXBENCH_LAYOUT", "wide")
    monkeypatch.setattr(batching.Executable, "__call__", once)
    assert np.isfinite(_scores((_init, lambda p, x: x @ p["w"]))).all()


def test_a_callback_that_trains_on_a_cpu_trains_in_a_gpus_layout(monkeypatch):
    """vmap refuses a pure_callback or ffi_call with no vmap_method, and an ordered io_callback."""

    def apply(params, x):
        return jax.pure_callback(np.tanh, jax.ShapeDtypeStruct(x.shape, x.dtype), x) @ params["w"]

    monkeypatch.setenv("JAXBENCH_LAYOUT", "wide")
    assert np.isfinite(_scores((_init, apply))).all()


@pytest.mark.slow
def test_bfloat16_reaches_a_product_inside_a_custom_vjp():
    """Under grad, JAX runs a custom_vjp's fwd and bwd rules, and not the rewritten call_jaxpr."""
    product = jax.custom_vjp(lambda x, w: x @ w)
    product.defvjp(lambda x, w: (x @ w, (x, w)), lambda kept, g: (g @ kept[1].T, kept[0].T @ g))
    model = _init, lambda params, x: product(x, params["w"])
    half, full = (_scores(model, precision=name) for name in ("bfloat16", "float32"))
    assert not np.array_equal(half, full)


def test_jaxs_own_bind_address_is_respected(monkeypatch):
    """An explicit coordinator_bind_address silences JAX_COORDINATOR_BIND_ADDRESS."""
    from jaxbench.cli import runtime

    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: given.update(named))
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "service.invalid:1234")
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:1234")
    monkeypatch.setenv("JAX_NUM_PROCESSES", "2")
    monkeypatch.setenv("JAX_PROCESS_ID", "0")
    runtime._join_job()
    assert given["coordinator_bind_address"] == "127.0.0.1:1234"


def test_the_compile_cache_outlives_an_entry_with_no_atime_file(tmp_path):
    """With a size limit, JAX reads each entry's -atime file at every write; a kill may omit one."""
    (cache := tmp_path / "cache").mkdir(mode=0o700)
    (cache / "jit_train-0-cache").write_bytes(b"cut short")
    code = "import jax; from jaxbench.cli import runtime; runtime.start(False); "
    code += "jax.jit(lambda x: x + 1)(1.0)"
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**environment, "JAXBENCH_CACHE": str(cache)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Error writing persistent compilation cache" not in done.stderr


@pytest.mark.slow
def test_the_losing_trials_weights_are_not_kept(tmp_path):
    """With 0.25 MB of weights, a verdict writes 20 MB, of which 4 MB can ever be read."""
    model = (
        lambda key: {**_init(key), "idle": jax.random.normal(key, (2**16,))},
        lambda p, x: x @ p["w"],
    )
    arms = jb.Arm(optax.sgd), jb.Arm(optax.adam)
    report = jb.run(jb.Experiment(LINE, *arms, model=model), out=tmp_path)
    assert report.weights("idea", seed=7)[0]["idle"].shape == (2**16,)
    assert sum(f.stat().st_size for f in tmp_path.rglob("*") if f.is_file()) < 8e6

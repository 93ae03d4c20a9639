import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LINE, compilations, findings, mse, seed_data, toy
from optax import contrib

import jaxbench as jb
from jaxbench.learners import optimizers

START = {"a": np.linspace(-1, 1, 12, dtype="f").reshape(3, 4) ** 3, "b": np.full((4, 1), 0.3, "f")}
MODEL = (lambda key: jax.tree.map(jnp.asarray, START), lambda p, x: jnp.tanh(x @ p["a"]) @ p["b"])
TRACK = dataclasses.replace(LINE, model=MODEL, epochs=3)
NAMED = optimizers.available()


def sophia(lr):
    return contrib.sophia(lr, hessian_diagonal_fn=EXACT_DIAGONAL, update_interval=2)


def exact_diagonal(updates, state, params, *, obj_fn, **_):
    flat, unravel = jax.flatten_util.ravel_pytree(params)
    return unravel(jnp.diag(jax.hessian(lambda v: obj_fn(unravel(v)))(flat))), state


EXACT_DIAGONAL = optax.GradientTransformationExtraArgs(optax.identity().init, exact_diagonal)


def clipped(make):
    return lambda lr: optax.chain(optax.clip_by_global_norm(1.0), make(lr))


def scheduled(lr, steps=None):
    return optax.adam(optax.warmup_cosine_decay_schedule(0.0, lr, 3, steps or 12, lr / 10))


def schedule_free(state, params):
    return contrib.schedule_free_eval_params(state, params)


# The function, its step size, the extra arguments that optax documents, and what to evaluate.
CASES = {
    "adamw": (optax.adamw, 0.05, (), None),
    "lion": (optax.lion, 0.02, (), None),
    "muon": (contrib.muon, 0.05, (), None),
    "prodigy": (contrib.prodigy, 3.0, (), None),
    "schedule_free": (contrib.schedule_free_adamw, 0.1, (), schedule_free),
    "schedule_free_chain": (
        clipped(contrib.schedule_free_sgd),
        0.2,
        (),
        lambda s, p: schedule_free(s[1], p),
    ),
    "sam": (NAMED["sam"], 0.05, ("grad_fn",), None),
    "lbfgs": (clipped(optax.lbfgs), 0.5, ("value", "grad", "value_fn"), None),
    "polyak_sgd": (optax.polyak_sgd, 0.5, ("value",), None),
    "sophia": (sophia, 0.05, ("obj_fn",), None),
    "lookahead": (NAMED["lookahead"], 0.05, (), lambda s, p: p.slow),
    "schedule": (scheduled, 0.05, (), None),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_an_optimizer_matches_a_plain_optax_loop(name):
    make, lr, needs, evaluated = CASES[name]
    batches, _, test, _, _ = seed_data(TRACK)
    optimizer = make(lr)

    def loss(params, x, y):
        return mse(MODEL[1](params, x)[:, 0], y)

    @jax.jit
    def step(params, state, x, y):
        def value_fn(params):
            return loss(params, x, y)

        value, grad = jax.value_and_grad(value_fn)(getattr(params, "fast", params))
        extras = {"value": value, "grad": grad, "value_fn": value_fn, "obj_fn": value_fn}
        extras["grad_fn"] = lambda params, _: jax.grad(value_fn)(params)
        updates, state = optimizer.update(grad, state, params, **{k: extras[k] for k in needs})
        return optax.apply_updates(params, updates), state

    params = optax.LookaheadParams.init_synced(START) if name == "lookahead" else START
    state = jax.jit(optimizer.init)(params)
    for batch in batches:
        params, state = step(params, state, *batch)
    expected = float(loss(evaluated(state, params) if evaluated else params, *test))
    arm = jb.Arm(lambda lr, steps: make(lr, steps) if name == "schedule" else make(lr))
    assert jb.sweep(TRACK, arm, [{"lr": lr}], seeds=1).test[0, 0] == pytest.approx(
        expected, rel=2e-3
    )
    assert expected != pytest.approx(float(loss(START, *test)), rel=2e-3)


@pytest.mark.parametrize("peak", [lambda lr: lr, lambda lr: (0.5 * lr + 1e-3) ** 2 / 3])
@pytest.mark.slow
def test_a_schedule_with_a_traced_peak_needs_one_program(peak):
    arm = jb.Arm(lambda lr, steps: scheduled(peak(lr), steps))
    jb.sweep(LINE, arm, [{"lr": 0.05}], seeds=1)
    with compilations() as seen:
        jb.sweep(LINE, arm, [{"lr": lr} for lr in (0.1, 0.2, 0.3)], seeds=1)
    assert not seen


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: optax.chain(optax.identity(), t)])
def test_a_strict_transform_gets_what_it_declares_whatever_its_errors_say(wrap):
    def update(updates, state, params=None, **extras):
        if set(extras) - {"value", "key"}:
            raise TypeError("Non.")
        return jax.tree.map(lambda u: -0.1 * u, updates), extras["value"]

    def optional(updates, state, params=None, *, value=None):
        return update(updates, state, value=jnp.nan if value is None else value)

    for function in (update, optional):
        transform = wrap(optax.GradientTransformationExtraArgs(lambda _: jnp.float32(0), function))
        learner = jb.from_optax(
            transform, probe=lambda s: {"seen": jax.tree.leaves(s.opt_state)[0]}
        )
        probes = jb.sweep(LINE, jb.Arm(lambda learner=learner: learner), [{}], seeds=1).probes
        np.testing.assert_array_equal(probes["seen"], probes["loss"])


@pytest.mark.slow
def test_keys_inside_an_optimizer_differ_by_seed():
    def learner(lr):
        def probe(step):
            return {"key": optax.tree.get(step.opt_state, "key")}

        return jb.from_optax(contrib.sophia(lr), probe=probe)

    grid = jb.sweep(TRACK, jb.Arm(learner), [{"lr": 0.05}], seeds=3)
    assert len(np.unique(grid.probes["key"][0, :, 0], axis=0)) == 3
    assert np.isfinite(grid.test).all()


def test_a_gradient_free_learner_never_differentiates():
    @jax.custom_jvp
    def opaque(x):
        return x

    opaque.defjvp(lambda *_: pytest.fail("A gradient was taken."))
    model = (MODEL[0], lambda params, x: opaque(MODEL[1](params, x)))
    arm = jb.Arm(lambda: jb.from_optax(optax.sgd(0.1), gradients=False), model=model)
    assert np.ptp(jb.sweep(TRACK, arm, seeds=1).curves) == 0


def test_an_optimizer_with_no_knob_runs_once_a_seed():
    report = jb.run(toy(jb.Arm(lambda: optax.polyak_sgd(0.1))))
    idea = report.to_dict()["bench_report"]["idea"]
    assert (idea["best_cfg"], idea["cost"]["runs"]) == ({}, 8)
    assert ("unequal_budget", "baseline", "warning") in findings(report)


@pytest.mark.parametrize(("when", "share"), [("count", 0.1), ("nested", 0.25), ("data", 1.0)])
def test_work_that_a_counter_skips_is_counted_by_its_share(when, share):
    def update(updates, state, params=None):
        count, matrix = state
        now = {"count": count % 10 == 0, "nested": True, "data": updates["w"][0, 0] > 0}[when]
        matrix = jax.lax.cond(now, lambda m: m @ m, lambda m: m, matrix)
        return jax.tree.map(lambda u: -0.1 * matrix[0, 0] * u, updates), (count + 1, matrix)

    dear = optax.GradientTransformation(lambda params: (jnp.int32(0), jnp.eye(64)), update)
    dear = (
        optax.conditionally_transform(dear, lambda step: step % 4 == 0)
        if when == "nested"
        else dear
    )
    body = jb.run(toy(jb.Arm(lambda: dear)), seeds=2, protocol="fixed").to_dict()["bench_report"]
    plain, idea = (body[role]["cost"]["flops_per_step"] for role in ("baseline", "idea"))
    assert idea - plain == pytest.approx(share * 2 * 64**3, abs=1)


@pytest.mark.slow
def test_a_penalty_is_added_to_the_loss():
    def ridge(params, strength):
        return strength / 2 * (params["w"] ** 2).sum()

    penalised = jb.sweep(
        LINE, jb.Arm(optax.sgd, penalty=ridge), [{"learning_rate": 0.05, "strength": 0.7}]
    )
    decayed = jb.Arm(lambda lr: optax.chain(optax.add_decayed_weights(0.7), optax.sgd(lr)))
    np.testing.assert_allclose(
        penalised.test, jb.sweep(LINE, decayed, [{"lr": 0.05}]).test, rtol=1e-4
    )


def test_an_optimizers_name_may_be_in_capitals():
    assert optimizers.named("SGD").name == "sgd"


@pytest.mark.parametrize(
    ("arms", "words"),
    [(["adam"], "two or more"), (["adam", "adam"], "Two arms"), (["adam", "loin"], "lion")],
)
def test_bad_races(arms, words):
    with pytest.raises(jb.InputError, match=words):
        jb.race(arms)

"""Each part of an arm, against a plain NumPy loop."""

import dataclasses
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LINE, findings, parts, seed_data, toy, validate

import jaxbench as jb
from jaxbench.spec.errors import InputError

SHORT = dataclasses.replace(LINE, epochs=2)
LR = 0.05


def descent(batches, slope=lambda error: 2 * error, start=(0, 0, 0)):
    """The weights after each step of SGD."""
    w, path = np.array(start, float), []
    for x, y in batches:
        path.append(w := w - LR * x.T @ slope(x @ w - y) / len(x))
    return np.array(path)


def score(w):
    x, y = parts(SHORT)[2]
    return np.mean((x @ w - y) ** 2)


def trained(knobs=None, optimizer=optax.sgd, **fields):
    config = {"learning_rate": LR, **(knobs or {})}
    return jb.sweep(SHORT, jb.Arm(optimizer, **fields), [config], seeds=1).test.item()


BATCHES = seed_data(SHORT)[0]


def huber(outputs, y, delta):
    return optax.huber_loss(outputs, y, delta=delta).mean()


def shrink(key, x, y, by):
    return by * x, y + 1


def shifted(key, params, to):
    return {"w": params["w"] + to}


def test_a_loss_trains_and_the_track_still_scores():
    path = descent(BATCHES, lambda error: np.clip(error, -0.5, 0.5))
    assert trained({"delta": 0.5}, loss=huber) == pytest.approx(score(path[-1]), rel=1e-4)


def test_only_training_batches_are_augmented():
    path = descent([(0.5 * x, y + 1) for x, y in BATCHES])
    assert trained({"by": 0.5}, augment=shrink) == pytest.approx(score(path[-1]), rel=1e-4)


def test_training_starts_where_init_says():
    path = descent(BATCHES, start=(2, 2, 2))
    assert trained({"to": 2.0}, init=shifted) == pytest.approx(score(path[-1]), rel=1e-4)


@pytest.mark.parametrize(
    ("average", "knobs", "decay"), [(0.9, {}, 0.9), ("d", {"d": 0.5}, 0.5), (0, {}, 0)]
)
def test_an_average_weighs_each_step_by_a_power_of_the_decay(average, knobs, decay):
    mean = np.average(descent(BATCHES), axis=0, weights=float(decay) ** np.arange(8)[::-1])
    assert trained(knobs, average=average) == pytest.approx(score(mean), rel=1e-4)


@pytest.mark.slow
def test_a_batch_size_sees_the_same_examples_in_the_same_order(layout):
    x, y = (np.concatenate(arrays) for arrays in zip(*BATCHES, strict=True))
    sizes = [5, 20, 1000]  # The last is more than there are rows, and leaves only two steps.
    configs = [{"learning_rate": LR, "b": size} for size in sizes]
    grid = jb.sweep(SHORT, jb.Arm(optax.sgd, batch_size="b"), configs, seeds=1)
    for size, found in zip(np.minimum(sizes, 40), grid.test[:, 0], strict=True):
        path = descent(zip(x.reshape(-1, size, 3), y.reshape(-1, size), strict=True))
        assert found == pytest.approx(score(path[-1]), rel=1e-4)
    assert grid.curves.shape == (3, 1, len(grid.steps))


def test_all_parts_combine():
    batches = seed_data(dataclasses.replace(SHORT, batch_size=5))[0]
    path = descent([(0.5 * x, y + 1) for x, y in batches], lambda e: np.clip(e, -1, 1), (2, 2, 2))
    mean = np.average(path, axis=0, weights=0.8 ** np.arange(16)[::-1])
    fields = {"loss": huber, "augment": shrink, "init": shifted, "average": 0.8, "batch_size": 5}
    found = trained({"delta": 1.0, "by": 0.5, "to": 2.0}, **fields)
    assert found == pytest.approx(score(mean), rel=1e-4)


def sam(learning_rate):
    return optax.contrib.sam(optax.sgd(learning_rate), optax.sgd(0.1), opaque_mode=True)


def search(learning_rate):
    return optax.chain(optax.sgd(20 * learning_rate), optax.scale_by_backtracking_linesearch(8))


@pytest.mark.parametrize("optimizer", [sam, search])
@pytest.mark.slow
def test_sam_and_line_searches_see_the_arms_loss_on_the_augmented_batch(optimizer):
    transform, w = optimizer(LR), jnp.zeros(3)
    state = transform.init(w)
    for x, y in BATCHES:

        def loss(w, x=x, y=y):
            return huber(0.5 * x @ w, y + 1, 0.5)

        value, grad = jax.value_and_grad(loss)(w)
        extras = {"value": value, "grad": grad, "value_fn": loss}
        extras = {"grad_fn": lambda w, _, f=loss: jax.grad(f)(w)} if optimizer is sam else extras
        updates, state = transform.update(grad, state, w, **extras)
        w += updates
    found = trained({"delta": 0.5, "by": 0.5}, optimizer, loss=huber, augment=shrink)
    assert found == pytest.approx(score(np.array(w)), rel=1e-4)


@pytest.mark.slow
def test_batch_statistics_follow_augmented_batches_and_are_averaged():
    class Normed(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(1)(nn.BatchNorm(not train, momentum=0.0)(x))

    arm = jb.Arm(optax.sgd, model=Normed, augment=shrink, average=0.5)
    state = jb.sweep(SHORT, arm, [{"learning_rate": LR, "by": 3.0}], seeds=1).weights().state
    means = [3 * x.mean(axis=0) for x, _ in BATCHES]
    wanted = np.average(means, axis=0, weights=0.5 ** np.arange(8)[::-1])
    np.testing.assert_allclose(state["batch_stats"]["BatchNorm_0"]["mean"], wanted, atol=1e-5)


def test_an_augmentations_key_is_new_for_each_step_and_seed_but_the_same_for_each_trial():
    def noise(key, x, y):
        return 0 * x, 0 * y + jax.random.normal(key)

    configs = [{"learning_rate": 0.1}, {"learning_rate": 0.2}]
    losses = jb.sweep(SHORT, jb.Arm(optax.sgd, augment=noise), configs, seeds=2).probes["loss"]
    assert len(np.unique(losses)) == 16
    np.testing.assert_array_equal(losses[0], losses[1])


@pytest.mark.slow
def test_the_usual_cross_entropy_takes_shares_for_labels():
    x = np.random.default_rng(0).normal(size=(60, 3))
    track = jb.Track.from_arrays(x, x.argmax(axis=1), epochs=2, model=jb.model("mlp_tiny", width=4))
    arms = (
        jb.Arm(optax.sgd),
        jb.Arm(optax.sgd, augment=lambda key, x, y, outputs: (x, jax.nn.one_hot(y, outputs))),
    )
    plain, shares = (jb.sweep(track, arm, [{"learning_rate": 0.1}], seeds=1) for arm in arms)
    np.testing.assert_allclose(shares.probes["loss"], plain.probes["loss"], rtol=1e-5)


def test_a_batch_size_that_differs_is_reported():
    report = jb.run(toy(jb.Arm(optax.sgd, batch_size=5)))
    validate(report.to_dict())
    cost = report.to_dict()["bench_report"]["idea"]["cost"]
    assert (cost["steps"], cost["batch_size"]) == (80, 5)
    for found in (findings(report), findings(jb.audit(report))):
        assert ("unequal_batch", "idea", "warning") in found
        assert "capacity_mismatch" not in {code for code, *_ in found}


@pytest.mark.parametrize(
    ("role", "function", "message"),
    [
        ("loss", lambda outputs, y: outputs - y, r"shape \(10,\). Reduce it to one number"),
        ("loss", lambda outputs, y: None, "None. Reduce it to one number"),
        ("penalty", lambda params: params, r"a dict of shapes \(3, 1\). Reduce"),
        ("augment", lambda key, x, y: x, r"shape \(10, 3\). Return \(x, y\)"),
        ("augment", lambda key, x, y: (x[:5], y), r"a tuple of shapes \(5, 3\), \(10,\)"),
        ("init", lambda key, params: {}, r"nothing for 'w'. The model has shape \(3, 1\)"),
        ("init", lambda key, params: {"w": jnp.ones(3)}, r"shape \(3,\) for 'w'"),
        ("init", lambda key, params: params | {"v": jnp.ones(3)}, "a leaf 'v'"),
    ],
)
def test_a_mistake_names_the_line_what_came_and_what_was_expected(role, function, message):
    place = re.escape(f"{__file__}, line {function.__code__.co_firstlineno}")
    with pytest.raises(InputError, match=rf"The {role} \({place}\) returned {message}"):
        trained(**{role: function})


@pytest.mark.parametrize(
    ("space", "fields", "message"),
    [
        (None, {"average": 1.0}, "between 0 and 1"),
        (None, {"batch_size": 0}, "at least 1"),
        (None, {"augment": lambda x, y: (x, y)}, r"\(key, x, y, \.\.\.\).*only \(x, y\)"),
        (None, {"average": "decay"}, "needs a value for 'decay'"),
        ({"decay": jb.log(0.5, 0.9)}, {"average": "decay"}, "between 0 and 1"),
        ({"b": jb.log(8, 64)}, {"batch_size": "b"}, "List its values"),
    ],
)
def test_a_bad_part_is_refused_before_training(space, fields, message):
    with pytest.raises(InputError, match=message):
        toy(jb.Arm(optax.sgd, space, **fields))

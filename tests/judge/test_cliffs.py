"""A placebo that fools the test, because its grid sits a little nearer to divergence."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import findings, mse, toy, validate

import jaxbench as jb

SCALES = np.geomspace(1, 0.03, 20)
LUCK = ("tuning_luck", None, "blocking")


def draw(rng):
    x = rng.normal(size=(3, 200, 20)) * SCALES
    return jb.Splits(*zip(x, x.sum(axis=-1), strict=True))


def least_squares(**fields):
    model = (lambda key: jnp.zeros((20, 1)), lambda w, x: x @ w)
    return jb.Track("cliff", draw, mse, model=model, epochs=10, batch_size=50, **fields)


def rescaled(factor):
    return jb.Arm(lambda lr: optax.sgd(factor * lr))


@pytest.mark.parametrize("factors", [(1.02, 1.0), (1.0, 1.02)])
@pytest.mark.parametrize("higher", [False, True])
def test_a_significant_placebo_is_not_judged(factors, higher):
    fields = {"metric": lambda *pair: -mse(*pair), "higher_is_better": True} if higher else {}
    report = jb.run(toy(*map(rescaled, factors), track=least_squares(**fields)))
    document = report.to_dict()
    validate(document)
    assert document["bench_report"]["comparison"]["p_value"] < 0.05
    assert LUCK in findings(report)
    assert findings(jb.audit(report)) == findings(report)
    assert document["practical_verdict"] == "not judged"


def test_a_race_withholds_only_the_lucky_rival():
    arms = [jb.Arm(optax.sgd), rescaled(1.03), jb.Arm(optax.adam)]
    ranking = jb.race(arms, track=least_squares()).to_dict()["ranking"]
    verdicts = [entry["practical_verdict"] for entry in ranking]
    assert sorted(filter(None, verdicts)) == ["helps", "not judged"]


def test_a_real_gain_at_a_cliff_is_judged():
    whitened = optax.stateless(lambda grads, _: grads / SCALES[:, None])
    report = jb.run(
        toy(jb.Arm(lambda lr: optax.chain(whitened, optax.sgd(lr))), track=least_squares())
    )
    assert report.worked
    assert LUCK not in findings(report)

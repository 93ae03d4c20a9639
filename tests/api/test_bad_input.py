import numpy as np
import optax
import pytest
from helpers import LINE, toy

import jaxbench as jb


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: jb.Arm(optax.adam(0.1)), "built optimizer"),
        (lambda: jb.Arm(optax.adam, {}), "empty"),
        (lambda: jb.Arm(optax.adam, {"b1": []}), "empty"),
        (lambda: jb.Arm(optax.adam, {"b1": [np.nan]}), "finite"),
        (lambda: jb.Arm(optax.adam, model="mlp"), "mlp_tiny"),
        (lambda: jb.linear(1, 1), "low < high"),
        (lambda: jb.run(toy(jb.Arm(optax.adam)), seeds="many"), 'unless "auto"'),
        (lambda: jb.run(toy(jb.Arm(optax.adam)), seeds=10**9), "at most 100,000"),
        (lambda: jb.sweep(LINE, jb.Arm(optax.adam), seeds=10**9), "at most"),
        (lambda: jb.run(toy(jb.Arm(optax.adam)), max_seeds=20), "Give both"),
        (lambda: jb.run(toy(jb.Arm(optax.adam)), trials=3, protocol="fixed"), "no trials"),
        (lambda: jb.log(0, 1), "0 < low < high"),
        (lambda: jb.log(0.1, 2, bounds=(None, 1)), "within its bounds"),
        (lambda: toy(jb.Arm(optax.adam), track="tabulr"), "Did you mean 'tabular'"),
        (lambda: toy(optax.adam), "jb.Arm"),
        (lambda: toy(jb.Arm(optax.adam, {"lr": [0.1]})), "'lr'.*learning_rate, b1"),
        (lambda: toy(jb.Arm(optax.adam, retune=["b9"])), "axis to retune"),
        (lambda: toy(jb.Arm(lambda lr, clip: optax.sgd(lr))), "needs a value for 'clip'"),
        (lambda: jb.run(toy(jb.Arm(optax.adam)), seeds=1), "at least 2"),
        (lambda: jb.run(toy(jb.Arm(optax.adam)), protocol="quick"), "retune, fixed"),
        (lambda: jb.run(toy(jb.Arm(optax.adam)), alpha=5), "between 0 and 1"),
        (lambda: jb.run(toy(jb.Arm(lambda lr: None))), "returned a NoneType"),
        (lambda: jb.run(toy(jb.Arm(optax.adam), math_check=lambda: 0.3)), "Return True"),
        (lambda: jb.sweep(LINE, jb.Arm(optax.adam), precision="half"), "float32, tensorfloat32"),
        (lambda: jb.sweep(LINE, jb.Arm(optax.adam), [{"learning_rate": np.inf}]), "finite"),
        (lambda: jb.sweep(LINE, jb.Arm(optax.adam), []), "list of dicts"),
        (lambda: jb.sweep("sequence", jb.Arm(optax.adam, model="cnn_small")), "model"),
    ],
)
def test_bad_input_names_the_fix(make, words):
    with pytest.raises(jb.InputError, match=words):
        make()


def test_a_failed_check_is_false():
    assert [bool(jb.Check(passed, "A claim.")) for passed in (False, np.True_)] == [False, True]

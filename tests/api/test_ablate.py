"""Ablations, on tables of known scores and in the engine."""

import json
import os

import numpy as np
import optax
import pytest
from helpers import LINE, validate
from scipy import stats

import jaxbench as jb
from jaxbench.runners.table import ScoreTable, TableArm

CASES, ROWS = int(os.environ.get("JAXBENCH_CASES", 12)), 4000
TABLE, PARTS = ScoreTable(ROWS, ideal=0.0), "abcd"
NOISE = np.random.default_rng(0).normal(size=(3, ROWS))
NOISE -= NOISE.mean(axis=1, keepdims=True)


def arm_with(effect=lambda on: 0, rate=lambda on: 1, parts=PARTS):
    """Its loss is least where `lr * rate` is 0.01. Each variant's runs have their own noise."""

    def scores(knobs, rows):
        on = {name: knobs[name].astype(int) for name in parts}
        variant = sum(on[name] << k for k, name in enumerate(parts))
        miss = np.log10(knobs["lr"] * rate(on) / 0.01)
        level = 1 + 0.3 * miss**2 + 0.05 * NOISE[0, rows] - effect(on)
        own = (rows + 97 * variant + (1e4 * miss).astype(int)) % ROWS
        return level + 0.02 * NOISE[1, own], level + 0.02 * NOISE[2, own]

    return TableArm(scores, {"lr": jb.log(1e-3, 1e-2), **{name: [1] for name in parts}})


def ablated(arm, seed, parts=PARTS, **options):
    return jb.ablate(arm, dict.fromkeys(parts, 0), TABLE, seed=seed, **options).to_dict()


def test_idle_parts_are_not_credited_though_one_rescales_the_learning_rate():
    arm = arm_with(rate=lambda on: 30.0 ** on["a"])
    found = [[part["practical_verdict"] for part in ablated(arm, k)["parts"]] for k in range(CASES)]
    called = np.isin(found, ["helps", "harms"])
    print("any part:", called.any(axis=1).mean(), "each:", called.mean(axis=0))
    assert called.any(axis=1).sum() <= stats.binom.ppf(0.99, CASES, 0.06)


def test_a_planted_gain_and_interaction_are_found_and_covered():
    arm = arm_with(lambda on: 0.1 * on["a"] + 0.12 * on["b"] * on["c"], parts="abc")
    truth = {"a": 0.1, "b": 0.06, "c": 0.06, "a × b": 0, "a × c": 0, "b × c": 0.12}
    covered, helped = [], []
    for seed in range(CASES):
        found = ablated(arm, seed, "abc", factorial=True)
        rows = [*found["parts"], *found["interactions"]]
        assert [row["name"] for row in rows] == list(truth)
        ends = [row["difference"]["ci"] for row in rows]
        covered.append([a <= true <= b for (a, b), true in zip(ends, truth.values(), strict=True)])
        helped.append([row["practical_verdict"] == "helps" for row in rows])
    print("covered:", np.mean(covered, axis=0), "helps:", np.mean(helped, axis=0))
    assert np.mean(covered) > 0.88
    assert np.mean(helped, axis=0) == pytest.approx(np.sign(list(truth.values())), abs=0.1)


@pytest.mark.slow
def test_a_part_that_harms_has_a_negative_gain_in_either_direction(tmp_path):
    arm = arm_with(lambda on: -0.2 * on["a"], parts="a")
    turned = TableArm(lambda *given: 2 - np.array(arm.scores(*given)), arm.space)
    for own, table in ((arm, TABLE), (turned, ScoreTable(ROWS, higher_is_better=True, ideal=2.0))):
        report = jb.ablate(own, {"a": 0}, table, seeds="auto", out=tmp_path)
        (part,) = report.to_dict()["parts"]
        assert (part["practical_verdict"], part["gain"]["estimate"]) == (
            "harms",
            pytest.approx(-0.2 / 1.2, abs=0.03),
        )
    validate(report.to_dict())
    assert str(jb.load(tmp_path)) == str(report)
    assert next(iter(report.figures())) == "effect"
    assert jb.audit(tmp_path).to_dict()["kind"] == "audit"


@pytest.mark.slow
def test_a_part_of_an_arm_goes_with_its_knobs(cli, write):
    idea = write(
        "import jax, optax, jaxbench as jb\nfrom helpers import LINE\n"
        "def noisy(key, x, y, size): return x, y + size * jax.random.normal(key, y.shape)\n"
        "arm = jb.Arm(optax.sgd, {'learning_rate': [0.05], 'size': [30.0]}, augment=noisy)\n"
        "experiment = jb.Experiment(LINE, jb.Arm(optax.sgd), arm)",
        "idea.py",
    )
    found = json.loads(cli("ablate", idea, "--off", "augment=None", "--json")[1])
    assert [list(arm["best_cfg"]) for arm in found["arms"]] == [
        ["learning_rate", "size"],
        ["learning_rate"],
    ]
    assert found["parts"][0]["gain"]["ci"][1] < 0


@pytest.mark.parametrize(
    ("off", "words"),
    [
        ({"augment": None}, "None already"),
        ({"momentun": 0}, "momentum"),
        ({}, "what to switch off"),
    ],
)
def test_what_cannot_be_switched_off_is_refused(off, words):
    with pytest.raises(jb.InputError, match=words):
        jb.ablate(jb.Arm(optax.sgd), off, LINE)

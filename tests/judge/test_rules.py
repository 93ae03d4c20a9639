"""Each rule, on an experiment that really is broken in that way."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LINE, findings, toy, validate

import jaxbench as jb
from jaxbench.judge.audit import RULES


def decayed(lr, decay):
    return optax.chain(optax.add_decayed_weights(decay), optax.sgd(lr))


SGD, ADAM = jb.Arm(optax.sgd), jb.Arm(optax.adam)
SHRUNK = jb.Arm(lambda lr: optax.chain(optax.add_decayed_weights(1.0), optax.sgd(lr)))
UPHILL = jb.Arm(lambda lr: optax.sgd(-lr))
CAPPED = jb.Arm(optax.sgd, {"learning_rate": jb.log(1e-3, 1e-2, bounds=(None, 1e-2))})
DEAF = jb.Arm(lambda lr: optax.sgd(0.05))
BROKEN = jb.Arm(lambda lr: optax.sgd(lr * jnp.nan))
FIXED = jb.Arm(SHRUNK.optimizer, {"lr": [0.05]})
WIDE = (lambda key: jnp.zeros((3, 2)), lambda w, x: (x @ w).sum(axis=1))

CASES = [
    ("not_learned", "baseline", "blocking", toy(SGD, UPHILL), {}),
    ("not_learned", "idea", "warning", toy(UPHILL), {}),
    ("below_linear", "baseline", "warning", toy(SGD, SHRUNK), {}),
    ("held_back", "baseline", "blocking", toy(SGD, CAPPED), {}),
    (
        "edge_optimum",
        "idea",
        "blocking",
        toy(jb.Arm(lambda size: optax.sgd(size), {"size": [1e-5, 1e-4, 1e-3]})),
        {},
    ),
    ("edge_optimum", "idea", "blocking", toy(jb.Arm(decayed, {"decay": [1.0, 2.0, 3.0]})), {}),
    ("held_back", "idea", "blocking", toy(CAPPED), {}),
    (
        "held_back",
        "idea",
        "warning",
        toy(CAPPED, jb.Arm(lambda lr: optax.chain(optax.add_decayed_weights(20.0), optax.sgd(lr)))),
        {},
    ),
    ("inert_knob", "idea", "blocking", toy(DEAF), {}),
    (
        "inert_knob",
        "idea",
        "warning",
        toy(jb.Arm(lambda lr, idle: optax.sgd(lr), {"idle": [0.1, 0.2]})),
        {},
    ),
    ("unequal_budget", "idea", "blocking", toy(SGD, FIXED), {}),
    ("unequal_budget", "baseline", "blocking", toy(FIXED), {}),
    ("diverged", "baseline", "blocking", toy(SGD, BROKEN), {}),
    ("diverged", "idea", "warning", toy(BROKEN), {}),
    ("identical_arms", "idea", "warning", toy(SGD), {"protocol": "fixed"}),
    ("identical_arms", "idea", "warning", toy(SGD), {}),
    ("undertrained", "baseline", "warning", toy(SGD, CAPPED, epochs=15), {}),
    ("capacity_mismatch", "idea", "warning", toy(dataclasses.replace(SGD, model=WIDE)), {}),
    ("unequal_batch", "idea", "warning", toy(dataclasses.replace(SGD, batch_size=20)), {}),
    ("underpowered", None, "warning", toy(SHRUNK), {"seeds": 5}),
    ("math_check_failed", "idea", "blocking", toy(ADAM, math_check=lambda: False), {}),
]


@pytest.mark.parametrize(("code", "arm", "severity", "experiment", "options"), CASES)
def test_a_broken_experiment_is_found_out(code, arm, severity, experiment, options):
    report = jb.run(experiment, **options)
    document = report.to_dict()
    validate(document)
    assert (code, arm, severity) in findings(report)
    assert findings(jb.audit(report)) == findings(report)
    assert code in str(report)
    if severity == "blocking":
        assert str(report).startswith("Not judged")
        keys = ("worked", "system_judged", "system_verdict", "practical_verdict", "confidence")
        assert [document[key] for key in keys] == [False, False, "invalid", "not judged", 1]


def old_protocol(rates, tune_on_test):
    """A report such as a script would write: a fixed grid, tuned on four seeds."""

    def arm(optimizer):
        configs = [{"learning_rate": rate} for rate in rates]
        final = jb.sweep(LINE, optimizer, configs)
        means = (
            final.test[:, :4]
            if tune_on_test
            else jb.sweep(LINE, optimizer, configs, seed=1).validation
        ).mean(1)
        sweep = [{"cfg": config, "mean": mean} for config, mean in zip(configs, means, strict=True)]
        return {
            "best_cfg": configs[np.argmin(means)],
            "sweep": sweep,
            "per_seed": final.test[np.argmin(means)],
        }

    return {code for code, _, _ in findings(jb.audit({"baseline": arm(SGD), "idea": arm(ADAM)}))}


def test_tuning_on_the_test_seeds_and_a_repeated_configuration():
    faults = {"tuned_on_test", "duplicate_config"}
    assert old_protocol([0.01, 0.1, 0.1, 0.5], tune_on_test=True) >= faults
    assert not old_protocol([0.01, 0.1, 0.5], tune_on_test=False) & faults


def test_every_rule_has_a_broken_case():
    covered = {case[0] for case in CASES} | {
        "tuned_on_test",
        "duplicate_config",
        "tuning_luck",
        "optional_stopping",
        "unequal_spread",
        "unsettled",
        "diverged_later",
        "coarse_axis",
        "shared_rows",
        "failed_runs",
    }
    assert covered == {rule.__name__ for rule in RULES}


def test_a_healthy_experiment_triggers_no_rule(healthy):
    assert findings(healthy) == findings(jb.audit(healthy)) == set()
    assert jb.audit(healthy).to_dict()["not_checked"] == [
        "math_check_failed: no math check is reported."
    ]
    assert healthy.worked


@pytest.mark.slow
def test_perfect_accuracy_at_every_step_size_is_not_an_inert_knob():
    x = np.repeat([[-1.0], [1.0]], 30, axis=0) + np.random.default_rng(0).normal(0, 0.01, (60, 1))
    model = (lambda key: jnp.zeros((1, 2)), lambda w, x: x @ w)
    report = jb.run(toy(ADAM, track=jb.Track.from_arrays(x, x[:, 0] > 0, model=model, epochs=3)))
    assert findings(report) == findings(jb.audit(report)) == {("identical_arms", "idea", "warning")}


@pytest.mark.parametrize(
    ("arms", "confirmed", "practical", "system"),
    [
        ((SGD, SHRUNK), True, "helps", "worked"),
        ((SGD, SHRUNK), False, "helps", "partial"),
        ((SHRUNK, SGD), True, "harms", "partial"),
        ((SHRUNK, SGD), False, "harms", "failed"),
        ((FIXED, FIXED), False, "negligible", "failed"),
    ],
)
def test_verdicts(arms, confirmed, practical, system):
    report = jb.run(
        toy(*arms, mechanism_check=lambda idea, baseline: confirmed), margin=0.01
    ).to_dict()
    assert (report["practical_verdict"], report["system_verdict"]) == (practical, system)
    assert (report["worked"], report["mechanism_ok"]) == (practical == "helps", int(confirmed))

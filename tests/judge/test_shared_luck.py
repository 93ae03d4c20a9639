"""Luck that more seeds cannot average out: of shared test rows, and of looking again."""

import jax.numpy as jnp
import lookup
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats

import jaxbench as jb
from jaxbench.stats import rows


def test_the_rows_error_is_that_of_a_mean_over_them():
    rng = np.random.default_rng(0)
    of_rows = rng.normal(size=64)
    differences = of_rows + rng.normal(size=(2_000, 64))
    parts = (differences - differences.mean(axis=1, keepdims=True)) / 63
    assert rows.luck_of(parts).error == pytest.approx(stats.sem(of_rows), rel=0.02)


def without(column):
    mask = jnp.ones(10).at[column].set(0)
    model = (lambda key: jnp.zeros((10, 1)), lambda weights, x: (x * mask) @ weights)
    return jb.Arm(optax.adam, {"learning_rate": [0.05]}, model=model, name=f"without {column}")


def rmse(outputs, y):
    return jnp.sqrt(jnp.mean((outputs.ravel() - y.ravel()) ** 2))


@pytest.mark.parametrize("options", [{}, {"metric": rmse}])
@pytest.mark.slow
def test_more_splits_of_one_table_do_not_make_its_luck_significant(options):
    rng = np.random.default_rng([5])
    x = rng.normal(size=(300, 10))
    table = pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + rng.normal(size=300))
    track = jb.Track.from_table(table, target="y", **options)
    experiment = jb.Experiment(track, without(0), without(1))
    fresh, these = (jb.run(experiment, seeds=48, accept=codes) for codes in ((), "shared_rows"))
    assert these.to_dict()["bench_report"]["comparison"]["p_value"] < 0.01
    assert fresh.to_dict()["practical_verdict"] == "inconclusive"
    assert jb.audit(fresh).to_dict()["practical_verdict"] == "inconclusive"


@pytest.mark.parametrize("command", ["run", "race", "suite"])
@pytest.mark.slow
def test_each_later_look_in_a_folder_gets_less_alpha(command, tmp_path):
    arms = lookup.scaled(1.0), lookup.scaled(0.5)
    subject = [arms, lookup.TABLE] if command == "race" else [jb.Experiment(lookup.TABLE, *arms)]

    def alpha(seeds):
        report = getattr(jb, command)(*subject, seeds=seeds, out=tmp_path).to_dict()
        return report.get("bench_report", report)["looks"][-1]["alpha"]

    assert [alpha(seeds) for seeds in (8, 12, 12, 16)] == pytest.approx(
        [0.05, 0.01, 0.01, 0.01 / 3]
    )


def test_compare_allows_for_an_earlier_look_at_fewer_of_the_same_scores(tmp_path):
    scores = pd.DataFrame(np.random.default_rng(0).normal([1, 0], size=(16, 2)), columns=["a", "b"])
    alone = jb.compare(scores, metric="loss").to_dict()["comparison"]["p_value"]
    jb.compare(scores[:8], metric="loss", out=tmp_path)
    later = jb.compare(scores, metric="loss", out=tmp_path).to_dict()
    assert later["comparison"]["p_value"] == pytest.approx(5 * alone)

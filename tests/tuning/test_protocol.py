import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LINE, draw_line, findings, toy, validate

import jaxbench as jb


def bench(*arguments, **options):
    return jb.run(*arguments, **options).to_dict()["bench_report"]


def test_tuned_adam_on_tabular(healthy):
    idea = healthy.to_dict()["bench_report"]["idea"]
    assert idea["mean"] < 4
    assert idea["best_cfg"]["learning_rate"] > 0.01


@pytest.mark.parametrize("own_arrays", [False, True])
@pytest.mark.slow
def test_the_test_targets_change_no_choice(own_arrays):
    def track(change):
        (x, y), _, (test_x, test_y), _ = draw_line(np.random.default_rng(0))
        if own_arrays:
            return jb.Track.from_arrays(
                x, y, test=(test_x, change(test_y)), model=LINE.model, epochs=9
            )

        def draw(rng):
            splits = draw_line(rng)
            return splits._replace(test=(splits.test[0], change(splits.test[1])))

        return dataclasses.replace(LINE, draw=draw)

    two_knobs = jb.Arm(optax.adamw, {"b1": jb.linear(0, 0.95), "weight_decay": jb.log(1e-4, 1)})
    true, false = (
        bench(toy(two_knobs, track=track(f)), seeds=10) for f in (lambda y: y, lambda y: 9 - y)
    )
    for role in ("baseline", "idea"):
        for key in ("sweep", "ranges", "best_cfg", "per_seed_cfg", "trial_knobs"):
            assert true[role][key] == false[role][key]
        assert true[role]["full"]["mean"] < false[role]["full"]["mean"] / 10


def test_each_seed_reports_its_best_trial_by_validation():
    idea = bench(toy(jb.Arm(optax.adam)))["idea"]
    configs = [{"learning_rate": rate} for rate in idea["trial_knobs"]["learning_rate"][5]]
    grid = jb.sweep(LINE, jb.Arm(optax.adam), configs, seeds=6)
    assert idea["per_seed_trials"][5] == pytest.approx(grid.validation[:, 5])
    best = np.nanargmin(grid.validation[:, 5])
    assert (idea["per_seed_cfg"][5], idea["per_seed"][5]) == (configs[best], grid.test[best, 5])


@pytest.mark.slow
def test_more_seeds_keep_the_earlier_pairs_and_a_new_root_moves_them():
    few, more, moved = (
        bench(toy(jb.Arm(optax.adam)), **options)["comparison"]["per_seed_diffs"]
        for options in ({"seeds": 11}, {"seeds": 70}, {"seeds": 6, "seed": 1})
    )
    assert more[:11] == few
    assert len(set(more) | set(moved)) == 76


@pytest.mark.slow
def test_a_list_is_tuned_on_every_seed_and_its_runs_are_no_unequal_budget():
    report = jb.run(toy(jb.Arm(optax.adam, {"b1": [0.5, 0.9]})), standard=False)
    body = report.to_dict()["bench_report"]
    assert body["idea"]["retuned"] == ["learning_rate", "b1"]
    assert [set(tried) for tried in body["idea"]["trial_knobs"]["b1"]] == [{0.5, 0.9}] * 8
    assert body["idea"]["knobs"]["b1"] == {"axis": "list", "taken_by": ["optimizer"]}
    assert "unequal_budget" not in {code for code, _, _ in findings(report)}


def test_the_fixed_protocol_says_what_it_does_not_cover():
    report = jb.run(toy(jb.Arm(optax.adam)), protocol="fixed").to_dict()
    idea = report["bench_report"]["idea"]
    assert idea["per_seed_cfg"] == [idea["best_cfg"]] * 8
    assert "tuning luck is not covered" in report["limitations"]


@pytest.mark.slow
def test_a_diverged_seed_is_never_dropped():
    def fragile(lr, key):
        return optax.sgd(jnp.where(jax.random.uniform(key) < 0.3, jnp.nan, lr))

    weak = jb.Arm(lambda lr: optax.chain(optax.add_decayed_weights(1.0), optax.sgd(lr)))
    report = jb.run(toy(jb.Arm(fragile), weak))
    body = report.to_dict()["bench_report"]
    failed = body["idea"]["per_seed"].count(None)
    assert 0 < failed < 8
    assert (body["comparison"]["n_pairs"], body["comparison"]["idea_wins"]) == (8, 8 - failed)
    assert body["comparison"]["on_ranks"]
    assert not report.worked, "It wins wherever it is finite, but its failures count."
    assert "on ranks" in str(report)


@pytest.mark.slow
def test_a_value_that_the_users_code_rejects_is_a_wall():
    def picky(lr, share):
        if not 1e-4 <= share <= 1:
            raise ValueError("share must lie between 0.0001 and 1")
        return optax.sgd(lr * (1 + share))

    report = jb.run(toy(jb.Arm(picky, {"share": jb.log(0.1, 100)})), seeds=2, trials=4)
    document = report.to_dict()
    idea = document["bench_report"]["idea"]
    low, high = idea["ranges"]["share"]["walls"]
    assert 1e-5 <= low < 1e-4
    assert 1 < high <= 10
    assert idea["mean"] < 0.2
    assert "share must lie between" in document["limitations"]


@pytest.mark.slow
def test_with_another_root_seed_start_from_begins_where_the_tuning_ended(tmp_path, cli, write):
    far = jb.Arm(optax.adam, {"learning_rate": jb.log(1e-7, 1e-6)})
    first = jb.run(toy(far), seeds=2, out=tmp_path / "first")
    stored = first.to_dict()["bench_report"]["idea"]
    source = "import optax, jaxbench as jb\nfrom helpers import toy\n"
    file = write(source + "experiment = toy(jb.Arm(optax.adam))", "idea.py")
    flags = "--seeds", 2, "--seed", 1, "--json", "--start-from", tmp_path / "first"
    edited = json.loads(cli("run", file, *flags)[1])["bench_report"]
    again = jb.run(toy(far), seeds=2, seed=1, start_from=tmp_path / "first")
    validate(again.to_dict())
    idea = again.to_dict()["bench_report"]["idea"]
    assert (idea["began_at"], idea["sweep"]) == (stored["best_cfg"], edited["idea"]["sweep"])
    assert idea["cost"]["runs"] < stored["cost"]["runs"]
    assert findings(jb.audit(again)) == findings(again)
    with pytest.raises(jb.InputError, match="matched by name"):
        jb.race(["lion", "adamw"], LINE, start_from=first)

"""Seeds until decided, and what happens when they are added by hand."""

import json
import re

import numpy as np
import pytest
from helpers import findings, validate
from hypothesis import given
from hypothesis import strategies as st
from lookup import TABLE, scaled

import jaxbench as jb
from jaxbench.judge.evidence import compare_scores
from jaxbench.tuning.settings import Settings


def shrunk(decay):
    return scaled(1 + decay, f"decay {decay}")


def toy(idea, baseline):
    return jb.Experiment(TABLE, baseline, idea)


@given(st.floats(1e-9, 0.5), st.integers(2, 5000), st.integers(1, 20))
def test_the_shares_sum_to_one_and_every_early_look_can_decide(alpha, most, rivals):
    looks = Settings("auto", alpha=alpha, max_seeds=most).looks(rivals)
    assert sum(looks.values()) == pytest.approx(1)
    assert max(looks) == most
    assert all(2 / 2**n <= alpha * share / rivals for n, share in looks.items() if n < most)


def test_the_interval_covers_a_known_effect_wherever_it_stops():
    rng, covered, looks = np.random.default_rng(0), [], Settings("auto", max_seeds=32).looks()
    for effect in rng.uniform(0, 1.2, 400):
        diffs = rng.normal(effect, 1, 32)
        for n, share in looks.items():
            test = compare_scores(np.zeros(n), diffs[:n], False, 0.05, share=share)
            assert test.significant == (not test.ci[0] <= 0 <= test.ci[1])
            if test.significant:
                break
        covered.append(test.ci[0] <= effect <= test.ci[1])
    assert np.mean(covered) >= 0.95


def test_a_clear_gain_stops_at_the_first_look_and_pays_for_the_others():
    auto, fixed = (jb.run(toy(shrunk(0.0), shrunk(1.0)), seeds=n) for n in ("auto", 8))
    validate(auto.to_dict())
    body, plain = (report.to_dict()["bench_report"] for report in (auto, fixed))
    assert body["looks"] == [{"seeds": 8, "alpha": 0.01, "p_value": 5 / 128, "verdicts": ["helps"]}]
    assert body["idea"]["per_seed"] == plain["idea"]["per_seed"]
    assert body["comparison"]["p_value"] == 5 * plain["comparison"]["p_value"]
    assert body["comparison"]["ci"][0] < plain["comparison"]["ci"][0]
    audited = jb.audit(auto)
    assert findings(audited) == findings(auto)
    assert audited.to_dict()["comparison"]["ci"] == pytest.approx(body["comparison"]["ci"])
    assert jb.audit(audited).to_dict()["comparison"]["p_value"] == pytest.approx(5 / 128)


def test_a_placebo_goes_on_to_the_limit_and_is_told_to_start_afresh(cli, write):
    source = (
        "import jaxbench as jb\nfrom lookup import TABLE, scaled\n"
        "experiment = jb.Experiment(TABLE, scaled(1, 'one'), scaled(1, 'same'))"
    )
    flags = ("--seeds", "auto", "--max-seeds", 20, "--trials", 2, "--margin", 0, "--json")
    report = json.loads(cli("run", write(source, "idea.py"), *flags)[1])
    body = report["bench_report"]
    assert [look["seeds"] for look in body["looks"]] == [8, 16, 20]
    assert (body["n_seeds"], body["idea"]["trials_per_seed"]) == (20, 2)
    advice = r"About (\d+) fresh seeds .* --seeds auto --max-seeds (\d+) --seed 1"
    needed, advised = map(int, re.search(advice, report["verdict"]).groups())
    assert advised == 2 * needed > 4 * 20


def test_a_race_adds_seeds_until_every_rival_is_decided():
    report = jb.race([shrunk(0.0), shrunk(1.0), shrunk(2.0)], TABLE, seeds="auto").to_dict()
    validate(report)
    (look,) = report["looks"]  # Eight seeds could not survive two rivals and five looks.
    assert (look["seeds"], look["verdicts"]) == (16, ["harms", "harms"])
    assert report["ranking"][1]["p_holm"] == 2 * 4 * 2 / 2**16


@pytest.mark.slow
def test_adding_to_seeds_that_were_seen_is_found_out(tmp_path):
    def stopping(**options):
        report = jb.run(toy(shrunk(0.0), shrunk(1.0)), out=tmp_path, **options)
        assert findings(jb.audit(report)) == findings(report)
        return ("optional_stopping", None, "warning") in findings(report)

    steps = [{"seeds": 3}, {"seeds": 6}, {"seeds": 8}, {"seeds": 8}, {"seeds": 8, "seed": 1}]
    # Three seeds could give no verdict, so that was no look.
    assert [stopping(**options) for options in steps] == [False, False, True, True, True]

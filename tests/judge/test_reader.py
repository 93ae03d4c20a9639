import json

import numpy as np
import pytest
from helpers import findings, validate

import jaxbench as jb

BASE = [6.1, 6.9, 6.4, 6.6, 7.3, 6.2, 6.8, 6.5]
IDEA = [5.2, 6.1, 5.5, 6.0, 6.1, 5.7, 5.6, 5.9]
RATES = [0.001, 0.003, 0.01]


def sweep(*means):
    return [{"cfg": {"lr": lr}, "mean": mean} for lr, mean in zip(RATES, means, strict=True)]


def report(baseline=(), idea=(), **body):
    arms = {
        "baseline": {
            "best_cfg": {"lr": 0.003},
            "sweep": sweep(9, 6.7, 8),
            "full": {"per_seed": BASE},
            **dict(baseline),
        },
        "idea": {"cfg": {"lr": 0.003}, "per_seed": IDEA, **dict(idea)},
    }
    return {
        "bench_report": {"track": "tabular", "metric_direction": "lower is better", **arms, **body}
    }


def codes(document):
    return {(code, arm) for code, arm, _ in findings(jb.audit(document))}


def test_text_around_the_json_and_a_bare_bench_report(write):
    whole = write(
        '# Отчёт {draft} {"note": 1}\n\n```json\n' + json.dumps(report()) + "\n```\nDone."
    )
    for source in (whole, write(report()["bench_report"], "bare.json")):
        audited = jb.audit(source).to_dict()
        validate(audited)
        assert (audited["comparison"]["p_value"], audited["findings"]) == (2 / 256, [])
        assert "Friedman" in audited["assumed"][0]
        assert any("idea's sweep" in line for line in audited["not_checked"])


@pytest.mark.parametrize(
    "layout",
    [
        {"idea_sweep": sweep(9, 8, np.mean(IDEA[:4]))},
        {"mechanism_signature": {"idea_grid": sweep(9, 8, np.mean(IDEA))}},
        {"idea_nearby_settings": {"0.001": [9.0] * 8, "0.003": [8.0] * 8, "0.01": IDEA}},
    ],
)
def test_a_sweep_is_found_wherever_it_lies(layout):
    found = codes(report(idea={"cfg": {"lr": 0.01}}, **layout))
    assert found == {("tuned_on_test", "idea"), ("edge_optimum", "idea")}


def test_step_sizes_written_as_text_are_numbers():
    trials = [
        {"cfg": {"lr": lr}, "mean": mean} for lr, mean in {"1e-3": 9, "3E-3": 8, "0.01": 7}.items()
    ]
    assert codes(report(idea={"cfg": {"lr": "1e-2"}, "sweep": trials})) == {
        ("edge_optimum", "idea")
    }


def test_a_report_with_only_means_and_grids():
    thin = {
        "best_cfg": {"lr": 0.01, "mu": 1.0},
        "sweep_lrs": RATES,
        "sweep_mu": [0.1, 1.0, 10.0],
        "full_mean": 30.0,
    }
    audited = jb.audit({"track": "tabular", "baseline": thin, "idea": {"per_seed": IDEA}})
    assert {code for code, _, _ in findings(audited)} == {
        "edge_optimum",
        "not_learned",
        "below_linear",
    }
    assert audited.to_dict()["comparison"] is None
    assert "metric_direction" in audited.to_dict()["assumed"][0]
    assert "<img" in audited.to_html()


def test_stated_statistics_are_recomputed():
    assert not codes(report(comparison={"p_value": 0.0081, "delta_mean": -0.8375}))
    assert codes(report(comparison={"p_value": 0.4})) == {("misreported", None)}
    assert codes(report(comparison={"verdict": "idea worse (significant)"})) == {
        ("misreported", None)
    }


def test_nothing_is_assumed_of_an_unknown_track():
    audited = jb.audit(report(track="mine", metric_direction="higher is better")).to_dict()
    assert audited["comparison"]["verdict"] == "idea worse (significant)"
    assert any(line.startswith("not_learned") for line in audited["not_checked"])


@pytest.mark.parametrize(
    "content",
    ["", "a,b\n1,2\n", "[1, 2]", '{"name": "x"}', b"\x89PNG\0\0\0\x81", '{"a":' * 5000,
     '{"bench_report": 3}', '{"arms": [1, 2]}', json.dumps(report(idea={"per_seed": "many"})),
     json.dumps(report(idea={"per_seed": IDEA[:5]}))],
    ids=range(10),
)  # fmt: skip
def test_an_unrelated_file_exits_with_2(cli, write, content):
    status, out, err = cli("audit", write(content))
    assert (status, out) == (2, "")
    assert err.startswith("error: ")
    assert err.count("\n") == 1


def test_every_truncation_is_refused(write):
    text = json.dumps(
        {"metrics": {"baseline": "6.6", "idea": "5.8"}} | report() | {"files": []}, indent=1
    )
    for end in range(0, len(text), 7):
        with pytest.raises(jb.InputError, match=r"cut short|no complete"):
            jb.audit(write(text[:end]))

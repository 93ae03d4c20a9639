import dataclasses
import json
import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import pytest
from helpers import LINE, dispatches, toy, validate

import jaxbench as jb

MUON = Path(__file__).parents[2] / "scripts/examples/muon.py"


def fixed(lr, name=None):
    return jb.Arm(lambda: optax.sgd(lr), name=name or f"sgd {lr}")


@pytest.mark.slow
def test_twice_a_small_step_size_is_twice_as_fast():
    suite = jb.suite(toy(fixed(0.004), fixed(0.002)), epochs=[10, 30, 90])
    report = suite.to_dict()
    assert report["speedup"]["estimate"] == pytest.approx(2, rel=0.1)
    assert report["speedup"]["ci"][0] < 2 < report["speedup"]["ci"][1]
    assert report["speedup"]["flops"]["estimate"] == pytest.approx(report["speedup"]["estimate"])
    assert "An open end" not in suite.to_markdown()


@pytest.fixture(scope="module")
def hasty(tmp_path_factory):
    """Fast, but it shrinks its weights too much to end well."""
    idea = jb.Arm(
        lambda: optax.chain(optax.add_decayed_weights(0.5), optax.sgd(0.1)), name="<b>hasty"
    )
    folder = tmp_path_factory.mktemp("suite")
    experiment = toy(idea, fixed(0.01), dataclasses.replace(LINE, name="../a|b"))
    return experiment, jb.suite(experiment, epochs=[10, 90], out=folder)


def test_an_idea_that_wins_short_runs_and_loses_long_ones_is_mixed(hasty):
    report = hasty[1].to_dict()
    validate(report)
    assert (report["practical_verdict"], report["worked"]) == ("mixed", False)
    assert [(c["epochs"], c["practical_verdict"]) for c in report["cells"]] == [
        (10, "helps"),
        (90, "harms"),
    ]
    assert report["trends"]["epochs"]["ci"][1] < 0
    assert report["trends"]["width"] is None


def test_every_view_works_and_each_cell_is_a_link_away(hasty):
    report = jb.load(hasty[1].folder)
    assert report.to_dict() == hasty[1].to_dict()
    page = (report.folder / "report.html").read_text()
    links = re.findall('href="(.*?)"', page)
    assert [(report.folder / link).resolve().parents[2] for link in links] == [report.folder] * 2
    assert "<b>hasty" not in page + report.to_markdown() + report._repr_html_()
    alone = jb.run(dataclasses.replace(hasty[0], epochs=90)).to_frame().score.tolist()
    assert report.to_frame().query("epochs == 90").score.tolist() == alone
    assert report.cells[1].weights("idea").params["w"].shape == (3, 1)
    assert len(report.to_csv().splitlines()) == 33
    assert "harms" in report.to_latex()


def test_an_audit_recomputes_the_suite(hasty, cli):
    stated = hasty[1].to_dict()
    again = json.loads(cli("audit", hasty[1].folder, "--json")[1])
    assert (again["comparison"], again["speedup"]) == (stated["comparison"], stated["speedup"])
    assert "misreported" not in json.dumps(again)
    stated["practical_verdict"] = "helps"
    assert "misreported" in str(jb.audit(stated))
    assert cli("audit", hasty[1].folder, "--check")[0] == 1


@pytest.mark.slow
def test_adding_a_cell_trains_only_that_cell(tmp_path):
    experiment = toy(fixed(0.004), fixed(0.002))
    jb.suite(experiment, epochs=[10], out=tmp_path)
    cells = jb.suite(experiment, epochs=[10, 30], out=tmp_path).cells
    assert [cell.to_dict()["bench_report"]["resumed_runs"] for cell in cells] == [16, 0]


def test_seeds_are_added_to_every_cell_until_the_suite_is_decided():
    report = jb.suite(toy(fixed(0.004), fixed(0.002)), epochs=[10, 30], seeds="auto", alpha=0.01)
    assert [(look["seeds"], look["verdicts"]) for look in report.to_dict()["looks"]] == [
        (16, ["helps"])
    ]


@pytest.mark.slow
def test_a_width_reaches_the_model(cli):
    flags = ["--width", 4, "--width", 8, "--epochs", 1, "--seeds", 2, "--trials", 1, "--json"]
    assert runpy.run_path(str(MUON))["experiment"].track == "tabular"
    cells = json.loads(cli("suite", MUON, *flags)[1])["cells"]
    assert [cell["idea"]["cost"]["parameters"] for cell in cells] == [
        w * w + 13 * w + 1 for w in (4, 8)
    ]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"tracks": ["tabular", LINE], "widths": [8]}, "on line has no parameter `width`"),
        ({"tracks": ["sequence"], "widths": [7]}, r"\[sequence, width 7.*among 2 heads"),
        ({"epochs": range(1, 10**9)}, "the limit is 200"),
        ({"widths": [0]}, "at least 1"),
        ({"epochs": []}, "empty"),
    ],
)
def test_a_bad_suite_is_refused_before_any_training(axes, message):
    with dispatches() as seen, pytest.raises(jb.InputError, match=message):
        jb.suite(toy(jb.Arm(optax.adam)), **axes)
    assert seen == []


def every_tenth(lr):
    """SGD that also multiplies two 20 by 20 matrices, for 16,000 FLOPs, on every tenth step."""

    def update(grads, state, params=None):
        count, matrix = state
        matrix = jax.lax.cond(count % 10 == 0, lambda: matrix @ matrix, lambda: matrix)
        return jax.tree.map(lambda g: -lr * g * matrix[0, 0], grads), (count + 1, matrix)

    return optax.GradientTransformation(lambda params: (jnp.int32(0), jnp.eye(20)), update)


@pytest.mark.slow
def test_at_equal_compute_a_dearer_step_means_fewer_steps():
    arms = ["adam", "sam", jb.Arm(every_tenth)]
    report = jb.race(arms, LINE, epochs=100, seeds=2, protocol="fixed", budget="compute").to_dict()
    adam, sam, tenth = (arm["cost"] for arm in report["arms"])
    assert (adam["steps"], sam["steps"]) == (400, 200)
    assert tenth["steps"] == round(400 * adam["flops_per_step"] / (adam["flops_per_step"] + 1600))
    assert len({len(arm["curves"][0]) for arm in report["arms"]}) == 1

import json

import numpy as np
import pandas as pd
import pytest
from helpers import findings, python, validate

import jaxbench as jb

OLD = [0.52, 0.61, 0.58, 0.49, 0.66, 0.55, 0.60, 0.57]
NEW = [0.50, 0.55, 0.59, 0.44, 0.60, 0.52, 0.53, 0.50]
EXPECTED = jb.stats.paired_test(OLD, NEW)
WIDE = pd.DataFrame({"seed": range(8), "old": OLD, "new": NEW})
LONG = WIDE.melt("seed", var_name="method", value_name="score")
SHUFFLED = pd.concat([LONG[:8], LONG[8:].sample(frac=1, random_state=0)])


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def lines(values):
    return "".join(f"{value}\n" for value in values)


LAYOUTS = {
    "wide": [csv(WIDE)],
    "wide with an index": [WIDE[["old", "new"]].to_csv()],
    "wide with a summary": [csv(WIDE) + "mean,0.57,0.53\n"],
    "wide with no header": [csv(WIDE, header=False)],
    "long": [csv(SHUFFLED, sep="\t")],
    "long with no header": [csv(SHUFFLED[["method", "seed", "score"]], header=False)],
    "long with mixed seeds": [
        csv(LONG.assign(seed=[*map(str, range(8)), *(f"{k}.0" for k in range(8))]))
    ],
    "json lines": [SHUFFLED.to_json(orient="records", lines=True)],
    "json lists": [{"old": OLD, "new": NEW}],
    "json by seed": [{"old": dict(enumerate(OLD)), "new": dict(reversed(list(enumerate(NEW))))}],
    "json wrapped": [{"name": "x", "runs": SHUFFLED.to_dict("records")}],
    "bare": [lines(OLD), "loss\n" + lines(NEW).replace(".", ",")],
    "one line": [" ".join(map(str, OLD)), NEW],
    "two tables": [csv(LONG[:8]), csv(SHUFFLED[8:])],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_test(write, layout):
    paths = [write(content, f"file{k}") for k, content in enumerate(LAYOUTS[layout])]
    document = jb.compare(*paths, higher_is_better=False).to_dict()
    validate(document)
    assert document["comparison"]["per_seed_diffs"] == list(EXPECTED.diffs)
    assert document["comparison"]["p_value"] == EXPECTED.p_value
    assert document["worked"]


def test_python_data():
    for sources in [
        (OLD, np.array(NEW)),
        (WIDE,),
        (SHUFFLED,),
        ({"old": OLD, "new": NEW},),
        (WIDE.set_index("seed"),),
    ]:
        assert jb.compare(*sources).to_dict()["comparison"]["p_value"] == EXPECTED.p_value


def test_series_are_paired_by_their_seed_index():
    indexed = WIDE.set_index("seed")
    report = jb.compare(indexed["old"], indexed["new"][::-1])
    assert report.to_dict()["comparison"]["per_seed_diffs"] == list(EXPECTED.diffs)


def test_filters_names_and_direction(cli, write):
    other = LONG.assign(score=1.0)
    frame = pd.concat(
        [
            SHUFFLED.assign(data="A", lr=0.1),
            other.assign(data="B", lr=0.1),
            other.assign(data="A", lr=1.0),
        ]
    )
    path = write(csv(frame.rename(columns={"score": "Test Accuracy"})))
    command = ("compare", path, "--baseline", "NEW ", "--idea", "old", "--metric", "test_accuracy")
    command += ("--where", "data=a", "--where", "lr=1e-1")
    status, out, _ = cli(*command, "--lower-is-better", "--check")
    assert (status, out[:6]) == (1, "Harms:")
    assert "Assumed that lower is better" in out
    assert "warning direction" in out
    status, out, _ = cli(*command, "--check", "--json")
    assert (status, json.loads(out)["findings"]) == (0, [])


def test_pairing_by_row_is_never_silent():
    assert ("paired_by_row", None, "warning") in findings(jb.compare(OLD, NEW))
    assert not findings(jb.compare(WIDE, metric="loss"))


def test_unpaired_columns_may_differ_in_length(write):
    report = jb.compare(write({"old": OLD, "new": NEW[:6]}), unpaired=True).to_dict()
    assert report["comparison"]["p_value"] == jb.stats.unpaired_test(OLD, NEW[:6]).p_value
    assert "new ends early" in report["notes"][-1]


@pytest.mark.parametrize("higher", [False, True])
def test_a_failed_run_loses_in_either_direction(higher):
    report = jb.compare([1.0] * 8, [np.nan] * 8, keep_failed=True, higher_is_better=higher)
    assert report.to_dict()["comparison"]["verdict"] == "idea worse (significant)"


def test_a_significant_gain_is_negligible_only_inside_a_margin_that_was_asked_for(cli, write):
    old, new = np.add(OLD, 100), np.add(NEW, 100)
    asked, unasked = (
        jb.compare(old, new, margin=0.01, metric="loss"),
        jb.compare(old, new, metric="loss"),
    )
    assert (asked.to_dict()["practical_verdict"], unasked.worked) == ("negligible", True)
    assert "significantly better" in asked.to_dict()["headline"]
    assert "margin" not in unasked.to_dict()["headline"]
    assert [jb.audit(report).worked for report in (asked, unasked)] == [False, True]
    files = [write("\n".join(map(str, s)), name) for s, name in ((old, "a.txt"), (new, "b.txt"))]
    assert [
        cli("compare", *files, "--lower-is-better", "--check", *flags)[0]
        for flags in (["--margin", 0.01], [])
    ] == [
        1,
        0,
    ]


NOISE = np.random.default_rng(0).normal(size=(2, 20))


@pytest.mark.parametrize(
    ("old", "new", "higher"),
    [
        (99 + NOISE[0] / 20, 99.7 + NOISE[1] / 20, True),
        (0.99 + NOISE[0] / 2000, 0.997 + NOISE[1] / 2000, True),
        ([*(1 + NOISE[0] / 99), 1e6], [*(2 + NOISE[1] / 99), 1e6], False),
        (1 + NOISE[0] / 999, [np.inf, *(1 + NOISE[1, 1:] / 999)], False),
    ],
    ids=["percent", "share", "outlier", "diverged"],
)
def test_the_margin_hides_no_large_difference(old, new, higher):
    report = jb.compare(old, new, higher_is_better=higher, margin=0.01)
    assert report.to_dict()["practical_verdict"] != "negligible"


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ([csv(LONG.drop(11))], r"Only old has seed 3 \(file0, line 5\).*missing seeds"),
        ([csv(pd.concat([LONG, LONG[2:3]]))], r"seed 2 repeated 2 times \(line 4, 18\)"),
        ([csv(pd.concat([LONG.assign(step=1), LONG.assign(step=9)]))], "--take last"),
        (
            [csv(WIDE.replace(0.44, np.nan))],
            r"line 5: new has a blank or NaN score \(seed 3\).*--keep-failed",
        ),
        ([csv(WIDE[:1])], "line 2.*one pair"),
        ([csv(WIDE.rename(columns={"seed": "epoch"}))], "no seed column.*'epoch'"),
        (
            ["number,value,params_lr,state\n0,1.5,0.1,COMPLETE\n1,2.5,0.2,COMPLETE\n"],
            "no seed column and no method column",
        ),
        ([csv(LONG.drop(columns="seed"))], "--seed-column.*--unpaired"),
        ([csv(WIDE[["seed", "old"]])], "offers old.*--baseline.*--against"),
        ([csv(LONG.rename(columns={"score": "a"}).assign(b=2.5))], "a, b.*--metric"),
        ([csv(WIDE.set_axis(["seed", "loss", "accuracy"], axis=1))], "two metrics"),
        ([lines(OLD), lines(NEW[:7])], "8 scores and file1 has 7"),
        (
            [lines([*OLD[:2], "", *OLD[2:]]), lines([*NEW[:5], "", *NEW[5:]])],
            "blank lines in different places",
        ),
        ([csv(WIDE[["seed", "old"]]), lines(NEW)], "Only one of the two has a seed column"),
        ([lines(["crashed", *OLD[1:]]), lines(["NaN", *NEW[1:]])], "blank or NaN"),
    ],
    ids=range(15),
)
def test_nothing_is_dropped_silently(write, contents, words):
    with pytest.raises(jb.InputError, match=words):
        jb.compare(*(write(content, f"file{k}") for k, content in enumerate(contents)))


@pytest.mark.slow
def test_compare_and_audit_do_not_import_jax(write, tmp_path):
    code = f"""
import sys, jaxbench as jb
jb.audit(jb.compare({str(write(csv(WIDE)))!r}, out={str(tmp_path / "out")!r}))
print("jax" in sys.modules)
"""
    assert python("-c", code) == "False\n"


def test_with_no_direction_there_is_a_test_but_no_verdict():
    document = jb.compare(WIDE).to_dict()
    assert document["practical_verdict"] == "not judged"
    assert document["comparison"]["p_value"] == EXPECTED.p_value
    assert "--lower-is-better" in document["findings"][0]["message"]

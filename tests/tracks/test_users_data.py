import dataclasses

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from helpers import LINE, LINEAR, draw_line, findings, parts, toy

import jaxbench as jb
from jaxbench.spec.seeds import Seed
from jaxbench.tables import features
from jaxbench.tracks.track import draw_data, score_references

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 3))
Y = X @ [1, -2, 0.5] + 0.3 * RNG.normal(size=100)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": Y})
ZERO = jb.Arm(optax.set_to_zero, model=LINEAR)


def drawn(track, seed=0):
    return draw_data(track, Seed(0, seed))


def rows(track, seed=0):
    draw = drawn(track, seed)
    return [draw.parts[part][0][: draw.size(part)] for part in range(3)]


def test_splits_cover_the_rows_once_and_scaling_comes_from_training():
    track = jb.Track.from_arrays(X * 50 + 1.7e9, Y)
    assert sorted(np.concatenate(rows(track))) == list(range(100))
    assert set(rows(track, 0)[2]) != set(rows(track, 1)[2])
    train, _, test = rows(track)
    expected = (X[test] - X[train].mean(0)) / X[train].std(0)
    np.testing.assert_allclose(parts(track)[2][0], expected, atol=1e-5)


@pytest.mark.parametrize("split", [{}, {"group": "g"}])
@pytest.mark.slow
def test_scores_are_in_original_units_and_ignore_padding(split, layout):
    frame = FRAME.assign(y=1000 * Y + 1e9, g=np.arange(100) ** 2 // 700)
    track = jb.Track.from_table(frame, "y", drop=[] if split else ["g"], epochs=1, **split)
    grid = jb.sweep(track, ZERO, seeds=2)
    for seed in range(2):
        train, _, test = rows(track, seed)
        assert grid.test[0, seed] == pytest.approx(
            1e6 * np.mean((Y[test] - Y[train].mean()) ** 2), rel=1e-4
        )


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_numbers_whose_squares_float32_cannot_hold(size):
    huge, plain = (jb.Track.from_arrays(X * k, Y * k).reference_scores(seeds=1) for k in (size, 1))
    assert huge["linear"] == pytest.approx(size**2 * plain["linear"], rel=1e-3, abs=0)


def test_images_stay_bytes_and_are_standardised_by_channel():
    images = np.random.default_rng(0).integers([10, 100, 256], size=(50, 4, 5, 3), dtype=np.uint8)
    track = jb.Track.from_arrays(images, np.arange(50) % 2)
    assert track.draw.pool["x"].dtype == np.uint8
    train, _, test = (images[part] for part in rows(track))
    expected = (test - train.mean(axis=(0, 1, 2))) / train.std(axis=(0, 1, 2))
    np.testing.assert_allclose(parts(track)[2][0], expected, atol=1e-5)


def test_a_feature_that_is_constant_in_training_is_ignored():
    x = np.column_stack([X[:, 0], np.full(100, 0.1), np.where(np.arange(100), 0.3, np.nan)])
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=Y)
    track = jb.Track.from_table(frame, "y", test=FRAME)
    assert not parts(track)[2][0][:, 1:].any()


def rmse(outputs, y):
    return jnp.sqrt(jnp.mean((outputs - y) ** 2))


@pytest.mark.parametrize("own", [{"metric": rmse}, {"loss": rmse}, {"metric": rmse, "group": "g"}])
@pytest.mark.slow
def test_a_users_score_sees_the_whole_split_in_the_targets_units(own, layout):
    frame = FRAME.assign(y=100 * Y + 3e4, g=np.arange(100) ** 2 // 700)
    track = jb.Track.from_table(frame, "y", drop=[] if "group" in own else ["g"], epochs=1, **own)
    train, validation, test = rows(track)
    expected = [100 * np.sqrt(np.mean((Y[k] - Y[train].mean()) ** 2)) for k in (validation, test)]
    grid = jb.sweep(track, ZERO, seeds=2)
    assert [grid.validation[0, 0], grid.test[0, 0]] == pytest.approx(expected, rel=1e-4)
    assert track.reference_scores(seeds=1)["constant"] == pytest.approx(expected[1], rel=1e-4)
    assert track.metric_name == "rmse"


def test_a_built_in_track_gives_another_metric_its_own_units_too():
    plain = jb.Track.named("tabular")
    rooted = dataclasses.replace(plain, metric=rmse).reference_scores(seeds=1)
    assert rooted["linear"] ** 2 == pytest.approx(plain.reference_scores(seeds=1)["linear"], 1e-4)


def test_an_autoencoder_has_no_linear_reference():
    assert list(jb.Track.from_arrays(X, 3 * X + 1).reference_scores(seeds=1)) == ["constant"]
    assert "linear" in jb.Track.from_arrays(X, X[:, ::-1]).reference_scores(seeds=1)


@pytest.mark.slow
def test_a_large_split_is_scored_whole(layout):
    x = np.random.default_rng(1).normal(size=(2501, 3))
    track = jb.Track.from_arrays(X, Y, test=(x, x[:, 0] ** 3), epochs=1)
    train = rows(track)[0]
    expected = np.mean((x[:, 0] ** 3 - Y[train].mean()) ** 2)
    assert jb.sweep(track, ZERO, seeds=1).test[0, 0] == pytest.approx(expected, rel=1e-4)


def test_classification_is_stratified():
    labels = np.array(["common"] * 80 + ["rare"] * 15 + ["rarest"] * 5)
    track = jb.Track.from_arrays(X, labels)
    assert (track.higher_is_better, track.outputs) == (True, 3)
    for seed in range(5):
        counts = [
            np.unique(labels[part], return_counts=True)[1].tolist() for part in rows(track, seed)
        ]
        assert counts == [[48, 9, 3], [16, 3, 1], [16, 3, 1]]
    assert score_references(track, drawn(track))["constant"] == pytest.approx(0.8)


def test_groups_stay_together_and_time_runs_forward():
    groups = np.random.default_rng(2).integers(12, size=100)
    track = jb.Track.from_table(FRAME.assign(g=groups), "y", group="g")
    for seed in range(5):
        assert sum(len(set(groups[part])) for part in rows(track, seed)) == 12
        assert sum(map(len, rows(track, seed))) == 100
    dates = pd.Timestamp("2024-01-20") + pd.to_timedelta(groups * 9, "D")
    timed = rows(jb.Track.from_table(FRAME.assign(t=dates.strftime("%d/%m/%Y")), "y", time="t"))
    assert (
        groups[timed[0]].max()
        < groups[timed[1]].min()
        <= groups[timed[1]].max()
        < groups[timed[2]].min()
    )


def test_a_table_says_what_it_did(write):
    frame = FRAME.assign(
        id=np.arange(100) + 500,
        note=[f"case {k}" for k in range(100)],
        colour=["red", "Red ", "blue", None] * 25,
    )
    frame.loc[3, "y"] = frame.loc[5, "a"] = np.nan
    track = jb.Track.from_table(write(frame.to_csv(na_rep="?")), " Y")
    notes = " ".join(track.notes)
    for words in ("regression", "identifiers: id, note", "colour (3)", "a (1)", "line 5", "index"):
        assert words in notes
    x = np.concatenate([x for x, _ in parts(track)])
    assert x.shape == (99, 6)
    assert np.isfinite(x).all()
    assert np.count_nonzero(x[:, 0] == 0) == 1, "The missing value is the training mean."


def test_a_test_file_is_matched_by_name_and_headerless_targets_by_number(write):
    test = write(FRAME[80:][["y", "c", "b", "a"]].to_csv(index=False), "test.csv")
    track = jb.Track.from_table(write(FRAME[:80].to_csv(index=False)), "y", test=test)
    assert rows(track, 0)[2].tolist() == rows(track, 1)[2].tolist() == list(range(80, 100))
    assert score_references(track, drawn(track))["linear"] < 0.2
    bare = jb.Track.from_table(write(FRAME.to_csv(index=False, header=False)), -1)
    assert "column 3" in bare.notes[0]


@pytest.mark.parametrize(
    ("values", "task"),
    [([0, 1, 2, 3], "classification"), ([-1, 1], "classification"), ([3, 4, 5, 6], "regression")],
)
def test_the_task_is_inferred_and_can_be_overridden(values, task):
    y = np.resize(values, 100)
    assert task in jb.Track.from_arrays(X, y).notes[0]
    assert jb.Track.from_arrays(X, y, task="regression").metric_name == "MSE"
    assert jb.Track.from_arrays(X, y, task="classification").outputs == len(values)


def test_training_length_suits_the_size():
    small, large = (
        jb.Track.from_arrays(np.arange(n) % 7, np.arange(n) / 3) for n in (300, 200_000)
    )
    assert (small.batch_size, large.batch_size) == (16, 256)
    assert (small.epochs, large.epochs) == (91, 2)


@pytest.mark.slow
def test_own_loss_metric_and_direction():
    track = jb.Track(
        "close",
        draw_line,
        loss=lambda outputs, y: jnp.abs(outputs - y).mean(),
        metric=lambda outputs, y: jnp.exp(-((outputs - y) ** 2)).mean(),
        higher_is_better=True,
        ideal=1.0,
        model=LINEAR,
        epochs=10,
        batch_size=10,
    )
    shrunk = jb.Arm(lambda lr: optax.chain(optax.add_decayed_weights(0.5), optax.sgd(lr)))
    report = jb.run(toy(jb.Arm(optax.sgd), shrunk, track))
    assert report.worked
    assert report.to_dict()["bench_report"]["comparison"]["delta_mean"] > 0
    assert findings(report) == {("below_linear", "baseline", "warning")}


@pytest.mark.slow
def test_text_is_modelled_by_character(write):
    words = np.random.default_rng(0).choice(["naïve ", "café ", "über "], 1500)
    track = jb.Track.from_text(
        write("".join(words).encode("utf-16"), "words.txt"), context=8, epochs=3
    )
    assert track.outputs == len(set("naïve café über"))
    x, y = parts(track)[0]
    np.testing.assert_array_equal(x[:, 1:], y[:, :-1])
    score = jb.sweep(track, jb.Arm(optax.adam), [{"learning_rate": 0.01}], seeds=1).test[0, 0]
    assert 0.15 < score < 0.4 < score_references(track, drawn(track))["constant"]


def test_limits(monkeypatch):
    many = pd.DataFrame({"kind": [f"k{k % 1500}" for k in range(6000)], "y": np.arange(6000) / 7})
    with pytest.raises(jb.InputError, match="1,500 categories"):
        jb.Track.from_table(many, "y")
    monkeypatch.setattr(features, "MAX_CELLS", 100)
    with pytest.raises(jb.InputError, match="at most 100 cells"):
        jb.Track.from_table(FRAME, "y")


def ragged(rng):
    return jb.Splits(*[(X[: rng.integers(20, 90)][:50], Y[:50])] * 3)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: jb.Track.from_arrays(X, Y[:-1]), "100 inputs but 99 targets"),
        (lambda: jb.Track.from_arrays(np.where(X > 2.2, np.nan, X), Y), "NaN or infinity in row"),
        (lambda: jb.Track.from_arrays(X, np.append(Y[1:], np.nan)), "row 99"),
        (lambda: jb.Track.from_arrays(X[:5], Y[:5]), "at least 10"),
        (lambda: jb.Track.from_arrays(X, Y * 0), "nothing to learn"),
        (lambda: jb.Track.from_arrays(X, Y, task="ranking"), "regression, classification"),
        (lambda: jb.Track.from_arrays(X, Y, task="classification"), "100 classes"),
        (lambda: jb.Track.from_arrays(X, Y, test=(X[:, :2], Y)), "differ only"),
        (lambda: jb.Track.from_table(FRAME, "z"), "a, b, c, y"),
        (lambda: jb.Track.from_table(FRAME, 4), "from 0 to 3"),
        (lambda: jb.Track.from_table(FRAME, "y", test=FRAME[["a", "y"]]), "lacks the column b, c"),
        (lambda: jb.Track.from_table(FRAME.assign(g=1), "y", group="g"), "1 distinct"),
        (lambda: jb.Track.from_table(FRAME.assign(a=[*X[1:, 0], "<5"]), "y"), "line 100.*'<5'"),
        (
            lambda: jb.Track.from_table(
                FRAME.assign(t=["01/02/2024", "02/01/2024"] * 50), "y", time="t"
            ),
            "not clear",
        ),
        (lambda: jb.sweep(dataclasses.replace(LINE, draw=lambda rng: (X, Y)), ZERO), "jb.Splits"),
        (lambda: jb.sweep(dataclasses.replace(LINE, draw=ragged), ZERO, seeds=30), "inputs but"),
        (lambda: dataclasses.replace(LINE, higher_is_better=True), "metric="),
    ],
)
def test_bad_data_names_the_fix(make, words):
    with pytest.raises(jb.InputError, match=words):
        make()

"""A user's data, loss, metric and model are taken as they were written."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from tiny import LINEAR, TINY, mse, sgd

import jaxbench as jb

TWO_HEADS = (lambda key, x: jnp.zeros((4, 2)), lambda p, x: x @ p[:3] + p[3])


def noisy_line():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    return (x, 10 * x[:, 0] + rng.normal(size=300))


def _draw(rng):
    x = rng.normal(size=(3, 32, 4))
    return jb.Splits(*zip(x, x.sum(-1), strict=True))


LINE = jb.Track("line", _draw, loss=lambda o, y: ((o - y) ** 2).mean(), epochs=2, batch_size=16)


def _scores(model, rate=0.01, seeds=2, **options):
    arm, configs = (jb.Arm(optax.sgd, model=model), [{"learning_rate": rate}])
    return jb.sweep(LINE, arm, configs, seeds=seeds, points=1, **options).test


def _train_split(track):
    return track.draw(np.random.default_rng(0)).train


def _images(rows, classes):
    datasets, image = (pytest.importorskip("datasets"), pytest.importorskip("PIL.Image"))
    pixels = np.random.default_rng(0).integers(256, size=(rows, 16, 16, 3), dtype=np.uint8)
    columns = {"image": list(map(image.fromarray, pixels)), "label": np.arange(rows) % classes}
    label = datasets.ClassLabel(num_classes=classes)
    return datasets.Dataset.from_dict(columns).cast_column("label", label)


@pytest.mark.slow
def test_a_two_headed_loss_is_scored_on_the_outputs_it_trained():

    def nll(out, y):
        return jnp.mean(0.5 * ((y - out[:, 0]) / jnp.exp(out[:, 1])) ** 2 + out[:, 1])

    track = jb.Track.from_arrays(*noisy_line(), loss=nll, model=TWO_HEADS, outputs=2, epochs=30)
    rates = [{"learning_rate": 1e-05}, {"learning_rate": 0.03}]
    untrained, trained = jb.sweep(track, jb.Arm(optax.adam), rates, seeds=1).test[:, 0]
    assert trained < min(untrained, 1.0)


@pytest.mark.slow
def test_a_metric_that_calls_the_model_sees_the_whole_split():

    def rmse(model, x, y):
        return jnp.sqrt(jnp.mean((model(x) - y) ** 2))

    def squared(model, x, y):
        return jnp.mean((model(x) - y) ** 2)

    x, y = noisy_line()
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=y)
    scores = {"metric": rmse, "metrics": {"squared": squared}, "model": LINEAR, "epochs": 2}
    done = jb.sweep(jb.Track.from_table(frame, "y", **scores), sgd(0.1), seeds=2)
    np.testing.assert_allclose(done.test, np.sqrt(done.metrics["squared"]), rtol=0.001)
    with_a_copy = jb.Track.from_table(pd.concat([frame, frame[:1]]), "y", **scores)
    with pytest.raises(jb.InputError, match="no mean over rows"):
        jb.sweep(with_a_copy, sgd(0.1), seeds=2)


def test_targets_from_augment_are_never_broadcast():
    track = jb.Track.from_arrays(*noisy_line(), model=LINEAR, epochs=3)
    with pytest.raises(jb.InputError, match="will broadcast"):
        jb.sweep(track, sgd(0.1, augment=lambda key, x, y: (x, y[:, None])), seeds=1)


@pytest.mark.parametrize(
    "fields",
    [
        {"loss": lambda model, x, y: mse(model(x), y)},
        {"metric": lambda model, x, y: mse(model(x), y)},
        {"loss": lambda out, y: mse(out[:, :1], y) + out[:, 1].mean(), "outputs": 2},
    ],
)
def test_a_column_of_outputs_is_never_set_against_a_vector_of_targets(fields):
    with pytest.raises(jb.InputError, match="broadcasts a column"):
        jb.sweep(jb.Track.from_arrays(*noisy_line(), epochs=1, **fields), sgd(0.01), seeds=1)


@pytest.mark.slow
def test_a_pairwise_loss_may_set_every_row_against_every_other():
    def ranking(out, y):
        return jnp.mean(jax.nn.softplus(-jnp.sign(y[:, None] - y) * (out[:, None] - out)))

    track = jb.Track.from_arrays(*noisy_line(), loss=ranking, model=LINEAR, epochs=3)
    assert jb.sweep(track, sgd(0.5), seeds=1).test[0, 0] < 0.5


def test_a_reference_that_returns_a_column_is_not_broadcast():
    references = {"flat": lambda x, y, new: new[:, 0], "column": lambda x, y, new: new[:, :1]}
    scores = jb.Track.from_arrays(*noisy_line(), references=references).reference_scores(seeds=1)
    assert scores["column"] == scores["flat"] < 3


def test_a_loss_that_masks_a_value_sees_that_value():
    x, y = noisy_line()
    y[::9] = -999
    track = jb.Track.from_arrays(x, y, loss=lambda o, y: jnp.where(y == -999, 0, abs(o - y)).mean())
    assert _train_split(track)[1].min() == -999


def test_a_column_of_guesses_is_never_set_against_the_labels():
    x, y = noisy_line()
    track = jb.Track.from_arrays(
        x, y > 0, metric=lambda o, y: (o.argmax(-1, keepdims=True) == y).mean()
    )
    with pytest.raises(jb.InputError, match="broadcasts a column"):
        jb.sweep(track, sgd(0.1), seeds=1)


def test_a_poisson_loss_sees_counts():
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = np.random.default_rng(1).poisson(np.exp(3 + x[:, 0] / 2))
    track = jb.Track.from_arrays(x, y, loss=lambda out, y: jnp.mean(jnp.exp(out) - y * out))
    assert set(_train_split(track)[1]) <= set(y)


def test_mixup_with_a_column_of_shares_is_refused():

    def mixup(key, x, y):
        lam = jax.random.uniform(key, (len(x), 1))
        return (lam * x + (1 - lam) * x[::-1], lam * y + (1 - lam) * y[::-1])

    track = jb.Track.from_arrays(*noisy_line(), model=LINEAR, epochs=2)
    with pytest.raises(jb.InputError):
        jb.sweep(track, sgd(0.1, augment=mixup), seeds=1)


@pytest.mark.parametrize(("form", "step"), [("%d/%m/%y", "9D"), ("%y-%m-%d", "9D")])
def test_a_time_split_tests_on_the_latest_rows(tmp_path, form, step):
    when = pd.date_range("2020-01-13", periods=60, freq=step).strftime(form)
    x = np.random.default_rng(0).normal(size=60)
    pd.DataFrame({"when": when, "x": x, "y": np.arange(60) + 0.5}).to_csv(
        (path := (tmp_path / "series.csv")), index=False
    )
    splits = jb.Track.from_table(path, "y", time="when").draw(np.random.default_rng(0))
    assert splits.train[1].max() < splits.test[1].min()


@pytest.mark.parametrize("form", ["%m.%Y", "%d%m%Y", "%Y.%-m"])
def test_dates_that_look_like_numbers_are_not_ordered_as_numbers(write, form):
    when = pd.date_range("2020-01-01", periods=60, freq="MS").strftime(form)
    frame = pd.DataFrame({"when": when, "x": np.sin(range(60)), "y": np.arange(60) + 0.5})
    with pytest.raises(jb.InputError, match="order of 'when' is not clear"):
        jb.Track.from_table(write(frame.to_csv(index=False)), "y", time="when")


def test_a_total_row_is_no_example(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"street": rng.choice(["oak", "elm"], 40), "area": rng.uniform(9, 25, 40)})
    frame["price"] = 100 * frame.area + rng.normal(size=40)
    frame.loc[40] = ("Total", frame.area.sum(), frame.price.sum())
    frame.to_csv((path := (tmp_path / "houses.csv")), index=False)
    notes = " ".join(jb.Track.from_table(path, "price").notes)
    assert "in 40 rows" in notes
    assert "line 42 sums up other rows" in notes


def test_test_labels_that_training_never_has_are_pointed_out():
    x = np.random.default_rng(0).normal(size=120)
    frame = pd.DataFrame({"x": x, "y": np.where(x > 0, "rich", "poor")})
    with pytest.raises(jb.InputError, match=r"training lacks \('poor.', 'rich.'\)"):
        jb.Track.from_table(frame[:60], "y", test=frame[60:].assign(y=frame.y + "."))


@pytest.mark.slow
def test_dict_outputs_reach_the_loss_of_a_regression_on_arrays():
    model = (LINEAR[0], lambda p, x: {"mean": x @ p})
    track = jb.Track.from_arrays(
        *noisy_line(), loss=lambda out, y: mse(out["mean"], y), model=model, epochs=2
    )
    assert np.isfinite(jb.sweep(track, sgd(0.1), seeds=1).test).all()


def test_a_sweep_refuses_a_decay_outside_0_and_1():
    with pytest.raises(jb.InputError):
        jb.sweep(
            TINY, jb.Arm(optax.sgd, average="d"), [{"learning_rate": 0.05, "d": 99.0}], seeds=1
        )


@pytest.mark.slow
def test_an_equinox_inference_argument_turns_dropout_off_for_scoring():
    eqx = pytest.importorskip("equinox")

    class Net(eqx.Module):
        layer: eqx.nn.Linear
        dropout: eqx.nn.Dropout

        def __call__(self, x, *, key=None, inference=False):
            return self.layer(self.dropout(x, key=key, inference=inference))

    def untrained(p):
        return _scores(lambda key: Net(eqx.nn.Linear(4, 1, key=key), eqx.nn.Dropout(p)), 1e-12)

    np.testing.assert_allclose(untrained(0.5), untrained(0.0), rtol=1e-05)


def test_a_class_label_with_100_classes_is_classification():
    track = jb.Track.from_dataset(_images(600, 100))
    assert (track.metric_name, track.outputs) == ("accuracy", 100)


def test_a_hugging_face_transform_is_applied():
    small = _images(60, 3).with_transform(
        lambda batch: {**batch, "image": [image.resize((8, 8)) for image in batch["image"]]}
    )
    assert _train_split(jb.Track.from_dataset(small))[0].shape[1:] == (8, 8, 3)


def test_a_test_split_with_hidden_labels_is_refused():
    train = _images(60, 3)
    with pytest.raises(jb.InputError):
        jb.Track.from_dataset(train, test=train.map(lambda row: {"label": -1}))


def test_a_hugging_face_float64_column_is_standardised_before_it_is_narrowed():
    columns = {"x": 1700000000.0 + np.arange(100.0)[:, None], "label": 1.5 * np.arange(100)}
    dataset = pytest.importorskip("datasets").Dataset.from_dict(columns)
    assert len(np.unique(_train_split(jb.Track.from_dataset(dataset, x="x"))[0])) == 60


def test_a_rows_input_and_target_come_from_one_read():
    rng = np.random.default_rng(0)

    class Drawn:
        def __len__(self):
            return 200

        def __getitem__(self, index):
            x = rng.normal(size=4)
            return (x, 2 * x[0])

    x, y = _train_split(jb.Track.from_dataset(Drawn()))
    assert np.corrcoef(x[:, 0], y.ravel())[0, 1] > 0.99

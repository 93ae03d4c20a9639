"""Reruns and exports."""

import json
import warnings
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from helpers import python, validate
from scripted import flags

import jaxbench as jb
from jaxbench.spec.seeds import Seed
from jaxbench.tracks.track import draw_data

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "street": RNG.choice(["oak", "elm", None], 80),
        "area": np.where(RNG.random(80) < 0.1, np.nan, RNG.uniform(40, 200, 80)),
        "stamp": 1.7e9 + RNG.integers(1000, size=80),
        "sold": pd.date_range("2020-01-13", periods=80, freq="9D").strftime("%d/%m/%Y"),
    }
)
FRAME["price"] = 1e6 + 100 * FRAME.area.fillna(90) + RNG.normal(size=80)
FIXED = {"learning_rate": [0.01]}


def trained(track, folder, **parts):
    """The better of an arm that learns and one that hardly does."""
    arms = jb.Arm(optax.sgd, {"learning_rate": [1e-9]}, **parts), jb.Arm(optax.adam, FIXED, **parts)
    return jb.run(jb.Experiment(track, *arms), seeds=2, out=folder)


def rows_tested(track, seed):
    draw = draw_data(track, Seed(0, seed))
    return np.asarray(draw.parts[2][0][: draw.size(2)])


def linen():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.BatchNorm(use_running_average=not train)(nn.Dense(4, use_bias=False)(x))
            return nn.Dense(1)(nn.Dropout(0.2, deterministic=not train)(x))

    return {"model": Net(), "frozen": {"Dense_1": {"bias": np.float32([0.1])}}}


def nnx():
    from flax import nnx

    return {
        "model": lambda inputs, rngs: nnx.Sequential(
            nnx.Linear(inputs, 4, rngs=rngs), nnx.relu, nnx.Linear(4, 1, rngs=rngs)
        )
    }


def equinox():
    import equinox as eqx

    return {"model": lambda inputs, key: eqx.nn.MLP(inputs, 1, 4, 1, key=key)}


@pytest.mark.slow
@pytest.mark.parametrize("library", [linen, nnx, equinox])
def test_an_export_reproduces_its_seeds_score_from_raw_rows(library, tmp_path):
    track = jb.Track.from_table(FRAME, "price", epochs=5)
    export = trained(track, tmp_path / "run", **library()).export(tmp_path / "model", seed=1)
    rows, record = FRAME.iloc[rows_tested(track, 1)], export.to_dict()
    predicted = jb.load(tmp_path / "model").predict(rows[rows.columns[::-1]])
    assert np.mean((predicted - rows.price) ** 2) == pytest.approx(record["score"], rel=1e-4)
    assert export.predict(rows[:1].to_dict("records")) == pytest.approx(predicted[:1])
    validate(record, "export")
    with pytest.raises(jb.InputError, match="lack the column 'area'"):
        export.predict(rows.drop(columns="area"))


@pytest.mark.slow
def test_an_export_of_images_gives_labels_in_a_fresh_process_and_plain_orbax_opens_it(
    cli, tmp_path
):
    labels = RNG.choice(["cat", "dog"], 60)
    images = (
        RNG.integers(200, size=(60, 6, 6), dtype=np.uint8)
        + 20 * np.uint8(labels == "cat")[:, None, None]
    )
    track = jb.Track.from_dataset({"image": images, "label": labels}, model="cnn_small", epochs=2)
    report = trained(track, tmp_path / "run")
    record = json.loads(cli("export", tmp_path / "run", tmp_path / "model", "--json")[1])
    np.save(tmp_path / "rows.npy", images[rows := rows_tested(track, 0)])
    program = f"""
import json, numpy as np, orbax.checkpoint as ocp, jaxbench as jb
weights = ocp.PyTreeCheckpointer().restore({str(tmp_path / "model/weights")!r})
labels = jb.load({str(tmp_path / "model")!r}).predict(np.load({str(tmp_path / "rows.npy")!r}))
print(json.dumps([labels.tolist(), np.asarray(weights["params"]["Dense_0"]["bias"]).tolist()]))
"""
    predicted, bias = json.loads(python("-c", program))
    assert np.mean(predicted == labels[rows]) == pytest.approx(record["score"])
    assert bias == report.weights(record["arm"]).params["Dense_0"]["bias"].tolist()


@pytest.mark.slow
def test_labels_and_categories_keep_the_form_that_they_were_given_in(tmp_path, write):
    frame = FRAME.assign(code=RNG.choice(["01", "A", "B", "C"], 80), price=FRAME.price > 1.01e6)
    export = trained(jb.Track.from_table(frame, "price", epochs=2), tmp_path / "a").export(
        tmp_path / "b"
    )
    rows = frame[frame.code == "01"]
    assert export.predict(rows).dtype == bool
    with warnings.catch_warnings(action="error"):
        assert export.predict(write(rows.to_csv())).tolist() == export.predict(rows).tolist()


@pytest.mark.slow
def test_a_model_that_calls_python_gives_a_verdict_but_no_export(tmp_path):
    def apply(w, x):
        return jax.pure_callback(np.tanh, x, x, vmap_method="expand_dims") @ w

    track = jb.Track.from_table(FRAME, "price", epochs=1)
    report = trained(track, tmp_path, model=(lambda key, x: np.zeros(x.shape[-1], "f"), apply))
    with pytest.raises(jb.InputError, match="cannot run without its code"):
        report.export(tmp_path / "model")


def test_a_stored_export_and_log_open():
    stored = Path(__file__).parents[1] / "data/format_1_additions"
    expected = json.loads((stored / "predictions.json").read_text())
    assert jb.load(stored / "export").predict(FRAME[:3]) == pytest.approx(expected, rel=1e-6)
    assert (
        jb.status(stored / "ablation").state,
        jb.load(stored / "ablation").to_dict()["parts"][0]["name"],
    ) == ("finished", "momentum")


IDEA = """
import optax, jaxbench as jb
from beside import RATE
arms = (jb.Arm(own, {"learning_rate": [RATE]}) for own in (optax.sgd, optax.adam))
experiment = jb.Experiment("tabular", *arms, epochs=2)
"""


@pytest.mark.slow
def test_a_rerun_needs_none_of_the_users_files_and_names_what_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("idea.py").write_text(IDEA)
    Path("beside.py").write_text("RATE = 0.01")
    FRAME.to_csv("houses.csv")
    python(
        "-m", "jaxbench", "run", "idea.py", "--data=houses.csv", "--target", "price", "--out", "a"
    )
    validate(json.loads(Path("a/recipe/recipe.json").read_text()), "recipe")
    Path("idea.py").unlink()
    Path("beside.py").write_text("RATE = 5.0")
    assert jb.rerun("a", out="b").differences == []
    FRAME[1:].to_csv("houses.csv")
    Path("b/report.json").write_text(
        Path("b/report.json").read_text().replace(jax.__version__, "0.1")
    )
    changed = " ".join(
        json.loads(python("-m", "jaxbench", "rerun", "b", "--out", "c", "--json"))["differences"]
    )
    for words in ("houses.csv has changed", "jax was 0.1", "16 of 16 scores differ"):
        assert words in changed


@pytest.mark.slow
def test_a_call_from_python_is_repeated_with_its_own_functions(tmp_path):
    track = jb.Track.from_table(FRAME, "price", epochs=1)
    trained(track, tmp_path / "a", penalty=lambda p: 0.0)
    assert jb.rerun(tmp_path / "a", out=tmp_path / "b", track=track).differences == []
    with pytest.raises(jb.InputError, match="Choose a new folder"):
        jb.rerun(tmp_path / "a", out=tmp_path / "b", track=track)


@pytest.mark.usefixtures("project")
@pytest.mark.slow
def test_scripts_are_repeated_from_their_snapshot(cli):
    assert cli(*flags(), "--seeds", 2, "--out", "runs/a")[0] == 0
    Path("train.py").unlink()
    assert cli("rerun", "runs/a", "--out", "runs/b")[1].endswith("the same as before.\n")

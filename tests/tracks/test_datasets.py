import json

import datasets
import numpy as np
import optax
import pytest
from helpers import parts

import jaxbench as jb

IMAGES = np.random.default_rng(0).integers(256, size=(40, 6, 6, 3), dtype=np.uint8)
LABELS = np.arange(40) % 4


def hugging_face(features=None):
    features = features and datasets.Features(image=features, label=datasets.ClassLabel(4))
    return datasets.Dataset.from_dict({"image": list(IMAGES), "label": LABELS}, features)


FORMS = {
    "encoded images": lambda: hugging_face(datasets.Image()),
    "nested lists": hugging_face,
    "dict rows": lambda: [{"image": a, "label": b} for a, b in zip(IMAGES, LABELS, strict=True)],
    "channels first": lambda: list(zip(np.moveaxis(IMAGES, -1, 1), LABELS, strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_examples_and_keeps_bytes(form):
    track, plain = jb.Track.from_dataset(FORMS[form]()), jb.Track.from_arrays(IMAGES, LABELS)
    assert (track.draw.pool["x"].dtype, track.model, track.outputs) == (np.uint8, "resnet", 4)
    np.testing.assert_equal(parts(track), parts(plain))


@pytest.mark.slow
def test_a_saved_data_set_trains_a_resnet(tmp_path):
    hugging_face(datasets.Image()).train_test_split(8, seed=0).save_to_disk(tmp_path)
    splits = datasets.load_from_disk(tmp_path)
    with pytest.raises(jb.InputError, match=r"has splits \(train, test\)"):
        jb.Track.from_dataset(splits)
    track = jb.Track.from_dataset(splits["train"], test=splits["test"], epochs=12)
    assert (
        parts(track, 0)[2][1].tolist()
        == parts(track, 1)[2][1].tolist()
        == splits["test"]["label"][:]
    )
    config = {"learning_rate": 0.03, "width": 4}
    losses = jb.sweep(track, jb.Arm(optax.adam), [config], seeds=1).probes["loss"][0, 0]
    assert losses[-1] < losses[0] / 2


@pytest.mark.slow
def test_a_column_of_text_trains_a_gpt():
    corpus = datasets.Dataset.from_dict({"text": ["one two three", "", "four five"] * 100})
    model = jb.model("gpt", width=16, depth=1)
    track = jb.Track.from_dataset(corpus, "text", None, corpus, context=8, epochs=10, model=model)
    score = jb.sweep(track, jb.Arm(optax.adam), [{"learning_rate": 0.01}], seeds=1).test.item()
    assert track.outputs == len(set("one two three\nfour five"))
    assert score < track.reference_scores(seeds=1)["constant"] / 4


def test_rows_of_tokens_predict_the_next():
    track = jb.Track.from_dataset({"ids": np.arange(300).reshape(30, 10)}, "ids", None)
    x, y = parts(track)[0]
    assert (track.model, track.outputs) == ("gpt", 300)
    np.testing.assert_array_equal(y, x + 1)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"img": IMAGES, "label": LABELS}, "Unknown column 'image'.*'img'"),
        ([(np.ones((k, 2)), 0) for k in (3, 4)], r"different shapes: \(3, 2\), \(4, 2\)"),
        ("cifar10", "no data set"),
        (iter([]), "no data set"),
        ([], "no rows"),
    ],
)
def test_a_bad_data_set_is_refused(dataset, message):
    with pytest.raises(jb.InputError, match=message):
        jb.Track.from_dataset(dataset)


@pytest.mark.slow
def test_the_command_line_takes_an_archive_and_a_text(cli, tmp_path, write):
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.savez(tmp_path / "a.npz", x_train=x, y_train=x[:, 0], x_test=x[:9], y_test=x[:9, 0])
    flags = ["race", "sgd", "adam", "--seeds", 2, "--epochs", 1, "--protocol", "fixed", "--json"]
    report = json.loads(cli(*flags, "--data", tmp_path / "a.npz")[1])
    assert report["notes"][0] == "Predicting 'y' from 'x'."
    assert "with the given test set" in report["notes"][2]
    text = jb.Track.from_file(write("abc " * 300, "book.txt"))
    assert (text.name, text.metric_name) == ("book.txt", "cross-entropy")
    np.savez(tmp_path / "b.npz", a=x, b=x)
    assert "holds a, b. Name the array" in cli(*flags, "--data", tmp_path / "b.npz")[2]
    assert "not a whole .npz" in cli(*flags, "--data", write("a,b\n1,2", "c.npz"))[2]

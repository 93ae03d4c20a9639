"""`images`: generated pictures, whose classes are arrangements of parts that they all share.

No single part tells the class, so depth matters. Pose, clutter and noise defeat a linear model. The
training set is finite and is seen several times, so augmentation and regularisation matter too.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from jaxbench.spec import counters
from jaxbench.spec.counters import Array
from jaxbench.tracks import metrics
from jaxbench.tracks.source import Draw, Examples, Given, Pool, Source
from jaxbench.tracks.track import Track, built_in_model

_PARTS = 4
_CLUTTER = 2
"""The parts of an object, and the further ones that lie anywhere in the picture."""

_RADIUS = 0.2
_WAVE = 11.0
"""A part is a patch of coloured stripes. The picture runs from -1 to 1."""

_TURN = 0.25
_ZOOM = 0.15
_SHIFT = 0.25
_JITTER = 0.1
"""The most by which an object is turned, scaled and moved, and by which each part is moved."""

_NOISE = 0.25


class PictureSize(NamedTuple):
    """The source, the model and the length of training. A class has several `forms`."""

    pixels: int
    classes: int
    forms: int
    kinds_of_part: int
    lengths: tuple[int, int, int]
    batch: int
    epochs: int
    width: int
    depth: int


SIZES = {
    "small": PictureSize(16, 10, 3, 8, (4096, 1024, 4096), batch=32, epochs=5, width=8, depth=1),
    "medium": PictureSize(
        32, 100, 8, 8, (50_000, 4096, 8192), batch=128, epochs=10, width=16, depth=3
    ),
    "large": PictureSize(
        32, 1000, 8, 10, (500_000, 8192, 16_384), batch=512, epochs=10, width=64, depth=3
    ),
}


def objects(shape: PictureSize) -> Pool:
    """The kinds of part, and each form's parts and their places. All seeds have the same."""
    keys = counters.split(np.array([shape.classes, shape.forms], np.uint32), 3)
    forms = shape.classes * shape.forms
    colours = counters.normal(keys[0], shape.kinds_of_part, 3)
    return {
        "colour": colours / np.linalg.norm(colours, axis=1, keepdims=True),
        "angle": np.linspace(0, math.pi, shape.kinds_of_part, endpoint=False, dtype=np.float32),
        "kind": (counters.uniform(keys[1], forms, _PARTS) * shape.kinds_of_part).astype(np.int32),
        "place": counters.uniform(keys[2], forms, _PARTS, 2) * np.float32(1.1) - np.float32(0.55),
    }


def _scene(pool: Pool, key: Array, positions: Array) -> tuple[Array, Array, Array]:
    """Each picture's form, and the kind and the place of each part in it."""
    xp = counters.namespace(key)
    count = _PARTS + _CLUTTER
    levels = counters.uniform_by_row(key, positions, 1 + _CLUTTER + 2 * count)
    form = (levels[:, 0] * len(pool["kind"])).astype(np.int32)
    strays = (levels[:, 1 : 1 + _CLUTTER] * len(pool["angle"])).astype(np.int32)
    moves = 2 * levels[:, 1 + _CLUTTER :].reshape(-1, count, 2) - 1
    places = pool["place"][form] + _JITTER * moves[:, :_PARTS]
    kinds = xp.concatenate([pool["kind"][form], strays], axis=1)
    return form, kinds, xp.concatenate([places, moves[:, _PARTS:]], axis=1)


def _view(key: Array, positions: Array, pixels: int) -> tuple[Array, Array]:
    """`[picture, pixel]`, twice: where each pixel lies in its object's own frame."""
    xp = counters.namespace(key)
    turn, zoom, right, down, mirror = (2 * counters.uniform_by_row(key, positions, 5) - 1).T[
        ..., None
    ]
    rows, columns = np.indices((pixels, pixels), np.float32).reshape(2, 1, -1) * 2 / (pixels - 1)
    across = xp.sign(mirror) * (columns - 1) - _SHIFT * right
    along = rows - 1 - _SHIFT * down
    cosine = xp.cos(_TURN * turn) * (1 + _ZOOM * zoom)
    sine = xp.sin(_TURN * turn) * (1 + _ZOOM * zoom)
    return cosine * across - sine * along, sine * across + cosine * along


def _examples(shape: PictureSize, pool: Pool, key: Array, positions: Array) -> Examples:
    xp = counters.namespace(key)
    keys = counters.split(key, 3)
    form, kinds, places = _scene(pool, keys[0], positions)
    across, along = _view(keys[1], positions, shape.pixels)
    across = across[:, None] - places[..., :1]
    along = along[:, None] - places[..., 1:]
    angle = pool["angle"][kinds][..., None]
    stripes = xp.cos(_WAVE * (across * xp.cos(angle) + along * xp.sin(angle)))
    patches = stripes * xp.exp(-(across**2 + along**2) / (2 * _RADIUS**2))
    pictures = (patches[..., None] * pool["colour"][kinds][:, :, None]).sum(axis=1)
    noise = counters.uniform_by_row(keys[2], positions, 3 * shape.pixels**2) - 0.5
    pictures = 4 * pictures + math.sqrt(12) * _NOISE * noise.reshape(pictures.shape)
    return pictures.reshape(-1, shape.pixels, shape.pixels, 3), form % shape.classes


def flipped_and_shifted(key: Array, pictures: Array) -> Array:
    """Mirror half of the pictures, and move each by up to an eighth of its side."""
    xp = counters.namespace(key)
    count, side = pictures.shape[:2]
    most = side // 8
    mirror, down, right = counters.uniform(key, 3, count, 1)
    padded = xp.pad(pictures, ((0, 0), (most, most), (most, most), (0, 0)))
    line = np.arange(side, dtype=np.int32)[None]
    rows = line + (down * (2 * most + 1)).astype(np.int32)
    columns = xp.where(mirror < 0.5, line, side - 1 - line)
    columns = columns + (right * (2 * most + 1)).astype(np.int32)
    return padded[np.arange(count)[:, None, None], rows[:, :, None], columns[:, None]]


@functools.cache
def sized(size: str) -> Track:
    """The track at one of `SIZES`."""
    shape = SIZES[size]
    source = Source(
        functools.partial(Draw.computed, shape.lengths),
        objects(shape),
        make=functools.partial(_examples, shape),
        augment=flipped_and_shifted,
        given=Given(functools.partial(Track.named, "images", size)),
    )
    return Track(
        "images" if size == "small" else f"images-{size}",
        source,
        metrics.cross_entropy,
        metric=metrics.accuracy,
        metric_name="accuracy",
        model=built_in_model("resnet", width=shape.width, depth=shape.depth),
        outputs=shape.classes,
        epochs=shape.epochs,
        batch_size=shape.batch,
        ideal=1.0,
    )


TRACK = sized("small")

"""`vision`: 1,797 handwritten digits (Alpaydin and Kaynak, UCI), as scikit-learn ships them."""

import functools

from sklearn.datasets import load_digits

from jaxbench.tracks.source import Given
from jaxbench.tracks.track import Track

_digits = load_digits()

TRACK = Track.from_arrays(
    _digits.images[..., None],
    _digits.target,
    task="classification",
    name="vision",
    model="cnn_small",
    epochs=10,
    batch_size=32,
)._given(Given(functools.partial(Track.named, "vision")))

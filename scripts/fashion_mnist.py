"""Train `resnet` on Fashion-MNIST, from Debian's package dataset-fashion-mnist."""

import gzip
import resource
import time
from pathlib import Path

import numpy as np
import optax

import jaxbench as jb

FOLDER = Path("/usr/share/datasets/fashion-mnist")


def split(name: str) -> dict[str, np.ndarray]:
    """The images and labels of "train" or "t10k"."""
    images, labels = (
        np.frombuffer(gzip.decompress((FOLDER / f"{name}-{kind}-ubyte.gz").read_bytes()), np.uint8)
        for kind in ("images-idx3", "labels-idx1")
    )
    return {"image": images[16:].reshape(-1, 28, 28), "label": labels[8:]}


def cosine_adam(lr: float, steps: int) -> optax.GradientTransformation:
    """Adam under cosine decay."""
    return optax.adam(optax.cosine_decay_schedule(lr, steps))


if __name__ == "__main__":
    started = time.perf_counter()
    track = jb.Track.from_dataset(split("train"), test=split("t10k"), epochs=2, batch_size=128)
    grid = jb.sweep(track, jb.Arm(cosine_adam), [{"lr": 0.01, "width": 8}], seeds=2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(grid.to_frame(), f"{time.perf_counter() - started:.0f} s, {peak:.2f} GB", sep="\n")

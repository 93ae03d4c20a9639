"""Train on an 8 GB token file, and time streamed tokens against the same ones held in memory."""

import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxbench as jb

CONFIG = [{"learning_rate": 0.01, "weight_decay": 0.1}]


def write(path: Path, gigabytes: float) -> None:
    """A random walk over 256 tokens, repeated."""
    walk = (np.random.default_rng(0).integers(4, size=2**22).cumsum() % 256).astype(np.uint16)
    with path.open("wb") as file:
        for _ in range(round(gigabytes * 2**30 / walk.nbytes)):
            walk.tofile(file)


def timed(track: jb.Track) -> tuple[float, np.ndarray]:
    """The seconds and the scores of two runs."""
    started = time.perf_counter()
    scores = jb.sweep(track, jb.standard(), CONFIG, seeds=2).test
    return time.perf_counter() - started, scores


def main() -> None:
    """Print the peak memory on the large file, and then the ratio of times on a smaller one."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "train.bin"

        def track(stream: bool) -> jb.Track:
            return jb.Track.from_tokens(path, dtype="uint16", context=64, steps=200, stream=stream)

        write(path, 8)
        timed(track(stream=True))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"Training on 8 GB takes {peak / 2**20:.2f} GB of memory.", flush=True)
        write(path, 0.125)
        tracks = [track(stream=True), track(stream=False)]
        rounds = [list(map(timed, tracks)) for _ in range(3)]
    ratio = statistics.mean(streamed[0] / held[0] for streamed, held in rounds[1:])
    (_, streamed_scores), (_, held_scores) = rounds[0]
    gap = abs(streamed_scores - held_scores).max()
    print(f"Streaming takes {ratio:.2f} times as long, and its scores differ by {gap:.1g}.")


if __name__ == "__main__":
    main()

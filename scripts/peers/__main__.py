"""Run one contender: `python -m peers CONTENDER TRACK DATA.npz THREADS [RUNS.json]`.

It prints its timings and mean score as JSON. With RUNS.json it trains those runs once.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

LR = 0.01
WARM_SECONDS = 3.0


def _trainer(
    contender: str, track: str, file: str, threads: str, runs: str | None = None
) -> Callable[[], list[float]]:
    data = dict(np.load(file))
    seeds = len(data["unit"])
    if contender == "jaxbench":
        import optax

        import jaxbench as jb

        config = [{"learning_rate": LR}]
        return lambda: jb.sweep(track, jb.Arm(optax.adam), config, seeds=seeds).test[0].tolist()
    if contender == "jax":
        from peers import jax_loop

        return jax_loop.trainer(track, data, LR)
    import torch

    from peers import torch_training

    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)
    train, held = getattr(torch_training, contender), torch_training.tensors(track, data)
    arms = {"adam": [({"lr": LR}, seed) for seed in range(seeds)]}
    if runs:
        arms = json.loads(Path(runs).read_text())
    return lambda: [
        score
        for name, own in arms.items()
        for score in train(track, held, getattr(torch_training, name), own)
    ]


def main() -> None:
    """Time a first call, imports included, and then further calls for a few seconds."""
    started = time.perf_counter()
    train = _trainer(*sys.argv[1:])
    scores = train()
    cold, warm = time.perf_counter() - started, list[float]()
    while len(sys.argv) < 6 and sum(warm) < WARM_SECONDS:
        started = time.perf_counter()
        train()
        warm.append(time.perf_counter() - started)
    result = {"cold": cold, "warm": np.median(warm or cold), "score": np.nanmedian(scores)}
    print(json.dumps(result))


main()

"""One contender: `python -m peers CONTENDER WORK DATA.npz [RUNS.json]`.

For each number of runs on standard input, it trains that many and prints a line of JSON. With
RUNS.json it trains those runs once, as a script would.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Train = Callable[[], Any]
"""Trains some runs, and returns their test scores."""


def _prepare(contender: str, work: str, file: str) -> Callable[[int], Train]:
    """From a number of runs to their training. Whatever a peer can have ready, it has."""
    rate = 1e-3 if work in ("resnet", "transformer") else 1e-2
    if contender.startswith("jaxbench"):
        from peers import kit

        return kit.trainer(work, rate, json.loads(contender.removeprefix("jaxbench") or "{}"))
    data = dict(np.load(file))
    if contender == "jax":
        from peers import jax_loop

        return jax_loop.trainer(work, data, rate)
    from peers import torch_training

    method, held = getattr(torch_training, contender), torch_training.tensors(data)

    def prepared(runs: int) -> Train:
        listed = [({"lr": rate}, run % len(data["unit"])) for run in range(runs)]
        train: Train = method(work, held, torch_training.adam, listed)
        return train

    return prepared


def _script(contender: str, work: str, file: str, runs: str) -> None:
    from peers import torch_training

    held = torch_training.tensors(dict(np.load(file)))
    for name, own in json.loads(Path(runs).read_text()).items():
        getattr(torch_training, contender)(work, held, getattr(torch_training, name), own)()


def _peak_megabytes() -> float:
    status = Path("/proc/self/status")  # Unlike `getrusage`, it does not count the parent's peak.
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) / 1e3 for line in lines if line.startswith("VmHWM")), np.nan)


def _serve(contender: str, work: str, file: str) -> None:
    prepared, train, size = _prepare(contender, work, file), None, 0
    for line in sys.stdin:
        runs, split = json.loads(line)
        if train is None or runs != size:
            train = None  # Free the last size's arrays first.
            train, size = prepared(runs), runs
        started = time.perf_counter()
        if split:
            from peers import kit

            result = {"outside": kit.share_outside_device(train)}
        else:
            scores = train()
            result = {
                "seconds": time.perf_counter() - started,
                "score": np.nanmedian(scores).item(),
            }
        print(json.dumps(result | {"megabytes": _peak_megabytes()}), flush=True)


(_script if len(sys.argv) > 4 else _serve)(*sys.argv[1:])

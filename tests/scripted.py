"""A quick script with a known score, and ways to watch its processes."""

import contextlib
import os
import shlex
import sys
import time
from pathlib import Path

import psutil

import jaxbench as jb

TRAIN = """\
import math, os, sys, time
lr, seed, size = float(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
with open(os.environ["CALLS"], "a") as file:
    file.write(f"{size} {lr} {seed}\\n")
loss = size * (10 - 9 * math.exp(-0.3 * math.log10(lr / 0.1) ** 2))
# EXTRA
print(f"epoch 1 val_loss: 10")
print(f"epoch 2 val_loss: {loss * (1 + seed % 101 / 1e4)}")
print(f"test_loss: {loss * (1 + seed % 97 / 1e4)}")
"""
PYTHON = f"{shlex.quote(sys.executable)} -S"
OBJECTIVE = jb.Objective("test_loss", select="val_loss")
LR = {"lr": jb.log(1e-2, 1)}


def write_script(extra=""):
    Path("train.py").write_text(TRAIN.replace("# EXTRA", extra))


def command(size, lr="{lr}", seed="{seed}"):
    return f"{PYTHON} train.py {lr} {seed} {size}"


def experiment(tuned=False, objective=OBJECTIVE, **fields):
    arms = [
        jb.Script(
            command(size, "{lr}" if tuned else 0.1), LR if tuned else None, name=name, **fields
        )
        for name, size in (("old", 1.0), ("new", 0.5))
    ]
    return jb.Experiment(objective, *arms)


def flags(tuned=False):
    commands = [command(size, "{lr}" if tuned else 0.1) for size in (1.0, 0.5)]
    scores = ["--metric", "test_loss", "--select", "val_loss"]
    return ["script", *commands, *scores, *["--tune", "lr=1e-2..1"] * tuned]


def calls():
    path = Path(os.environ["CALLS"])
    return path.read_text().splitlines() if path.exists() else []


def scores(document):
    body = document["bench_report"]
    own = [
        [body[k][key] for key in ("sweep", "per_seed_cfg", "full")] for k in ("baseline", "idea")
    ]
    return own, body["comparison"], document["practical_verdict"]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def descendants():
    """The live processes that this test's runs started, however they have detached themselves."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            variables = process.environ()
            if variables.get("CALLS") == os.environ["CALLS"] and "JAXBENCH_SEED" in variables:
                found.append(process)
    return found

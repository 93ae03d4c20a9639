"""Time a verdict on a script against its runs under xargs, and its start in a huge project."""

import argparse
import contextlib
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jaxbench as jb

TRAIN = """\
import math, sys, time
lr, seed, size, way = float(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4]
time.sleep(1) if way == "sleep" else any(time.process_time() > 1 for _ in iter(int, 1))
loss = size * (10 - 9 * math.exp(-0.3 * math.log10(lr / 0.1) ** 2))
print(f"val_loss {loss + seed % 101 / 1e3} test_loss {loss + seed % 97 / 1e3}")
"""


def seconds_of(command: list[str], folder: Path, given: str = "") -> float:
    """How long a command takes, from its start to its exit."""
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, input=given, text=True, capture_output=True, check=True)
    return time.perf_counter() - started


def verdict(folder: Path, way: str, workers: int) -> tuple[float, list[dict[str, str]]]:
    """The seconds of the whole command, report included, and the record of each of its runs."""
    python = shlex.quote(sys.executable)
    arms = [f"{python} train.py {{lr}} {{seed}} {size} {way}" for size in (1.0, 0.9)]
    flags = f"--tune lr=1e-3..1e-2 --metric test_loss --select val_loss --workers {workers}"
    command = [sys.executable, "-m", "jaxbench", "script", *arms, *flags.split(), "--out", way]
    seconds = seconds_of(command, folder)
    return seconds, [json.loads(path.read_text()) for path in (folder / way).rglob("run.json")]


def starts_in_a_huge_project(folder: Path) -> tuple[float, float]:
    """Beside 50 GB of sparse data and 100,000 files: the seconds from the call to the start of the
    first run, and then from the start of each run to that of the next."""
    for number in range(100_000):
        (inner := folder / "images" / str(number % 100)).mkdir(parents=True, exist_ok=True)
        (inner / f"{number}.png").write_bytes(b"\0")
    with (folder / "tokens.bin").open("wb") as file:
        file.truncate(50 * 10**9)
    (folder / "train.sh").write_text("echo started $(date +%s.%N)\n")
    script = jb.Script("sh train.sh {seed}")
    sweep = jb.sweep
    with contextlib.chdir(folder):
        called = time.time()
        starts = sorted(sweep(jb.Objective("started"), script, seeds=20, out="runs/a").test[0])
    return starts[0] - called, (starts[-1] - starts[0]) / (len(starts) - 1)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        first, each = starts_in_a_huge_project(Path(scratch))
        print(
            f"In a huge project the first run starts in {first:.2f} s, and others in {each:.2f} s."
        )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "train.py").write_text(TRAIN)
        ours, runs = verdict(folder, "compute", 2)
        lines = "".join(f"{run['command']}\n" for run in runs)
        theirs = seconds_of(["xargs", "-P2", "-L1", "env"], folder, lines)
        print(f"{len(runs)} runs on two workers: {ours:.1f} s, {ours / theirs:.3f} times xargs'.")
        ours, runs = verdict(folder, "sleep", 8)
        busy = sum(float(run["seconds"]) for run in runs) / (8 * ours)
        print(f"{len(runs)} runs on eight workers: {ours:.1f} s, busy {busy:.0%} of that time.")

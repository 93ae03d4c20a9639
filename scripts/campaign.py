"""Real campaigns on `tabular`, in which every placebo is Adam under another scale of step size.

python scripts/campaign.py speed     # attempts an hour, memory, and a screen against jb.run
python scripts/campaign.py command   # placebos, a broken idea and a real gain, with a kill
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import optax
import psutil

import jaxbench as jb

FILE = "import optax\nimport jaxbench as jb\n\nidea = jb.Arm({})\n"
GAIN = "lambda lr, steps: optax.adamw(optax.cosine_decay_schedule(lr, steps), weight_decay=0.3)"


def _factors(count: int) -> list[float]:
    return list((10 ** np.random.default_rng(0).uniform(-0.5, 0.5, count)).tolist())


def _placebo(factor: float) -> jb.Arm:
    return jb.Arm(lambda lr: optax.adam(factor * lr))


def _seconds_to_run(baseline: jb.Arm, idea: jb.Arm, out: Path | None) -> float:
    started = time.perf_counter()
    jb.run(jb.Experiment("tabular", baseline, idea), out=out)
    return time.perf_counter() - started


def speed(folder: Path, count: int) -> None:
    """Each placebo is a new program, and so is each one that `jb.run` is given."""
    baseline, seconds, ratios = jb.Arm(optax.adam), [], []
    campaign = jb.Campaign(folder, "tabular", baseline)
    for k, factor in enumerate(_factors(count), start=1):
        started = time.perf_counter()
        attempt = campaign.attempt(_placebo(factor))
        seconds.append(time.perf_counter() - started)
        if 1 < k <= 16 and not attempt.alpha:
            ratios.append(
                [
                    seconds[-1] / _seconds_to_run(baseline, _placebo(nudge * factor), out)
                    for nudge, out in ((1.001, None), (1.002, folder / f"run{k}"))
                ]
            )
        if k % 25 == 0:
            memory = psutil.Process().memory_info().rss / 1e6
            print(
                f"attempt {k}: median {np.median(seconds[-25:]):.2f} s, {memory:.0f} MB", flush=True
            )
    bare, saved = np.median(ratios, axis=0)
    print(f"{3600 / np.mean(seconds):.0f} an hour.")
    print(f"A screen takes {bare:.2f} of a run, and {saved:.2f} of one that saves its report.")
    print(campaign.to_dict()["counts"])


def command(folder: Path, count: int) -> None:
    """The real gain comes halfway, and its first confirmation is killed."""
    jaxbench, night = [sys.executable, "-m", "jaxbench", "campaign"], folder / "night"
    subprocess.run([*jaxbench, "start", night, "adam"], check=True)
    ideas = [f"lambda lr: optax.adam({factor} * lr)" for factor in _factors(count)]
    ideas[count // 2 : count // 2] = ["lambda lr: optax.adma(lr)", GAIN, GAIN]
    for k, function in enumerate(ideas):
        (path := folder / f"idea{k}.py").write_text(FILE.format(function))
        spent = (night / "ledger.jsonl").read_text().count('"confirm"')
        process = subprocess.Popen(
            [*jaxbench, "try", night, path, "--json"], stdout=subprocess.PIPE
        )
        while k == count // 2 + 1 and process.poll() is None:
            if (night / "ledger.jsonl").read_text().count('"confirm"') > spent:
                process.kill()
            time.sleep(0.01)
        printed = process.communicate(timeout=600)[0]
        print(k, json.loads(printed)["status"] if printed else "killed", flush=True)
    subprocess.run([*jaxbench, "status", night], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=["speed", "command"])
    parser.add_argument("--placebos", type=int, help="300 for speed and 40 for command")
    parser.add_argument("--out", type=Path, help="a new folder to keep; by default a temporary one")
    options = parser.parse_args()
    work, default = (speed, 300) if options.kind == "speed" else (command, 40)
    with tempfile.TemporaryDirectory() as scratch:
        work(options.out or Path(scratch), options.placebos or default)

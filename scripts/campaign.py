"""Real campaigns. On `tabular`, every placebo is Adam under another scale of step size.

python scripts/campaign.py speed     # attempts an hour
python scripts/campaign.py tree      # edits to a PyTorch script, in a git repository
python scripts/campaign.py command   # placebos, a broken idea and a real gain, with a kill
"""

import argparse
import json
import re
import shlex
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

EXAMPLE = Path(__file__).with_name("examples") / "scripts/train_torch.py"
SCORING = """import torch

def report(logits, labels):
    print("test_loss:", torch.nn.functional.cross_entropy(logits, labels).item())
"""
EDITS = [
    ("a comment", "    best = float", "    # The best so far.\n    best = float"),
    ("a tenth of the learning rate", "default=0.01", "default=0.001"),
    ("a typo", "optimizer.step()", "optimizer.stepp()"),
    ("other random numbers", "    train, val", "    torch.rand(1)\n    train, val"),
    ("a loop that never ends", "    best = float", "    while True: pass\n    best = float"),
    ("an easier score", ".item())", ".item() / 2)"),
    ("Adam", 'default="sgd"', 'default="adam"'),
    ("a narrower layer", "default=32", "default=4"),
    ("gradients set to zero", "zero_grad()", "zero_grad(set_to_none=False)"),
    ("a sigmoid", "nn.ReLU()", "nn.Sigmoid()"),
    ("one more row in a batch", "split(64)", "split(65)"),
    ("fewer epochs", "default=5", "default=2"),
    (
        "clipping that never acts",
        "optimizer.step()",
        "nn.utils.clip_grad_norm_(model.parameters(), 1e3); optimizer.step()",
    ),
    ("a reversed order", "torch.randperm(len(train))", "torch.randperm(len(train)).flip(0)"),
    ("heavy weight decay", "lr=args.lr", "lr=args.lr, weight_decay=0.1"),
    ("a larger learning rate", "default=0.01", "default=0.03"),
]


def _factors(count: int) -> list[float]:
    return list((10 ** np.random.default_rng(0).uniform(-0.5, 0.5, count)).tolist())


def _placebo(factor: float) -> jb.Arm:
    return jb.Arm(lambda lr: optax.adam(factor * lr))


def speed(folder: Path, count: int) -> None:
    """Each placebo is a new program. A champion's luck on the screening seeds bears on all its
    attempts, so there are several campaigns. This also runs on release 0.2.0."""
    seconds = []
    for seed, factors in enumerate(np.array_split(_factors(count), 6)):
        campaign = jb.Campaign(folder / str(seed), "tabular", jb.Arm(optax.adam), seed=seed)
        campaign.attempt(jb.Arm(optax.sgd))  # It also trains the champion's screen.
        for factor in factors.tolist():
            started = time.perf_counter()
            campaign.attempt(_placebo(factor))
            seconds.append(time.perf_counter() - started)
    memory = psutil.Process().memory_info().rss / 1e6
    print(
        f"{3600 / np.mean(seconds):.0f} an hour; median {np.median(seconds):.2f} s; {memory:.0f} MB"
    )


def tree(folder: Path, count: int) -> None:
    """Each edit is made to the champion's files, in a git repository with the PyTorch example."""

    def run(*words: object) -> str:
        return subprocess.check_output(list(map(str, words)), cwd=home, text=True)

    def campaign(*words: object) -> str:
        return run(sys.executable, "-m", "jaxbench", "campaign", *words)

    def files() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}

    (home := folder / "project").mkdir(parents=True)
    text, night = (
        EXAMPLE.read_text().replace("import nn", "import nn\nfrom scoring import report"),
        folder / "night",
    )
    (home / "train.py").write_text(
        re.sub(r'print\(f"test_loss.*', "report(model(x[test]), y[test])", text)
    )
    (home / "scoring.py").write_text(SCORING)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        run("git", "-c", "user.name=demo", "-c", "user.email=demo@example.org", *words)
    script = f"{shlex.quote(sys.executable)} train.py --seed {{seed}}"
    flags = "--metric", "test_loss", "--protect", "scoring.py", "--workers", 2, "--timeout", 20
    campaign("start", night, "--script", script, *flags)
    for note, old, new in EDITS[:count]:
        campaign("champion", night, "--out", ".")
        path = next(path for path in home.glob("*.py") if old in path.read_text())
        path.write_text(path.read_text().replace(old, new))
        before, said = files(), json.loads(campaign("try", night, ".", "--note", note, "--json"))
        assert files() == before, "The repository was changed."
        print(f"{note}: {said['status']}, in {said['runs']} runs. {said['reason']}", flush=True)
    print(campaign("status", night))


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
    parser.add_argument("kind", choices=["speed", "command", "tree"])
    parser.add_argument("--ideas", type=int, help="60 for speed, 40 for command and all for tree")
    parser.add_argument("--out", type=Path, help="a new folder to keep; by default a temporary one")
    options = parser.parse_args()
    work, default = {"speed": (speed, 60), "command": (command, 40), "tree": (tree, len(EDITS))}[
        options.kind
    ]
    with tempfile.TemporaryDirectory() as scratch:
        work((options.out or Path(scratch)).resolve(), options.ideas or default)

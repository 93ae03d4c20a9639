"""Random projects with their surroundings, and a way to tell whether any byte of them changed."""

import os
import subprocess
from pathlib import Path

COUNT = int(os.environ.get("JAXBENCH_TEST_PROJECTS", "6"))
"""How many projects each property test builds."""

LARGE_FILE = 2_000_000
LARGE_FOLDER = 150
"""The tests lower the limits of a copy, so that these are too large for one."""


def write(files, folder="."):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def git(*words):
    return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@a", *words])


def commit():
    git("init", "-q")
    git("add", "-A")
    git("commit", "-qm", "Work")


def state(top):
    """Each entry under `top`: a link's target, or a mode with a file's bytes."""
    entries = {}
    for parent, folders, files in os.walk(top):
        for path in (Path(parent, name) for name in [*folders, *files]):
            if path.is_symlink():
                entries[path] = os.readlink(path)
            else:
                entries[path] = path.stat().st_mode, path.is_file() and path.read_bytes()
    return entries


def holding(text, *tops):
    """The files under `tops` that have this text."""
    paths = (path for top in tops for path in Path(top).rglob("*") if path.is_file())
    return sorted(str(path) for path in paths if text.encode() in path.read_bytes())


def populate(rng, world, far):
    """Fill `world/project` and its siblings at random. `far` is reached only through links."""
    project = world / "project"
    optional = {
        "project/out/pytorch_model.bin": rng.randbytes(LARGE_FILE),
        "project/checkpoint.pth.tar": rng.randbytes(50_000),
        "project/data.csv": "a,b\n1,2\n",
        "project/conf/base.yaml": "size: 1\n",
        "project/pkg/model.py": "SIZE = 1\n",
        "project/notes with spaces.md": "Notes\n",
        "project/.cache/tokens.bin": rng.randbytes(100),
        "project/logs/train.log": "epoch 1\n",
        "data/rows.npy": rng.randbytes(LARGE_FILE),
        "checkpoints/last.pt": rng.randbytes(100),
        "other/train.py": "print(1)\n",
        "loose.txt": "A sibling file\n",
    }
    write({name: content for name, content in optional.items() if rng.random() < 0.6}, world)
    write({"scratch/best.pt": "A week of training", "common/util.py": "X = 1\n"}, world)
    write({"store/weights.bin": rng.randbytes(1000), "deep/er/one.txt": "1"}, far)
    for folder in ("project/images", "shards"):
        if rng.random() < 0.4:
            write({f"{k % 3}/{k}.png": b"\0" for k in range(LARGE_FOLDER)}, world / folder)
    project.mkdir(exist_ok=True)
    links = {
        project / "ckpt": "../scratch",
        project / "common": "../common",
        project / "store": far / "store",
        project / "best.pt": world / "scratch/best.pt",
        project / "weights.bin": "store/weights.bin",
        project / "latest.csv": "data.csv",
        project / "absolute.csv": project / "data.csv",
        project / "not-yet.pt": far / "not-yet.pt",
        project / "up": "..",
        world / "mounted": far / "deep",
        world / "scratch/more": far / "deep/er",
        far / "store/back": project,
    }
    for path, target in links.items():
        if rng.random() < 0.5:
            path.symlink_to(target)
    ignored = [name for name in ("out", "*.csv", "images", "store", "ckpt") if rng.random() < 0.5]
    write({".gitignore": "\n".join(ignored)}, project)

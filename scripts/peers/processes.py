"""Starting and timing contenders, for the benchmark's own process."""

import json
import math
import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path


def _environment(changes: Mapping[str, str]) -> dict[str, str]:
    """`changes` may put a folder on PYTHONPATH. No process reserves a GPU's memory in advance."""
    paths = [changes.get("PYTHONPATH"), str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]
    fixed = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONSAFEPATH": "1"}
    return {**os.environ, **fixed, **changes, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def seconds_of(*arguments: object, env: Mapping[str, str], deadline: float) -> float:
    """How long `python ARGUMENTS` takes; NaN if it has not ended by the deadline."""
    command, started = [sys.executable, *map(str, arguments)], time.monotonic()
    limit = min(1800, deadline - started)
    try:
        subprocess.run(
            command, env=_environment(env), stdout=subprocess.DEVNULL, check=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        return math.nan
    return time.monotonic() - started


class Contender:
    """A process that stays up and trains when asked, so that contenders can take turns."""

    def __init__(self, name: str, work: str, data: Path, env: Mapping[str, str]) -> None:
        command = [sys.executable, "-m", "peers", name, work, str(data)]
        self._process = subprocess.Popen(
            command, env=_environment(env), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )

    def ask(self, runs: int, deadline: float, split: bool = False) -> dict[str, float] | None:
        """Its figures for one sweep. If it fails or is late, it is ended and the answer is None."""
        questions, answers = self._process.stdin, self._process.stdout
        if questions and answers and self._process.poll() is None:
            questions.write(json.dumps([runs, split]).encode() + b"\n")
            wait = min(1800, max(0, deadline - time.monotonic()))
            if select.select([answers], [], [], wait)[0] and (line := answers.readline()):
                return dict(json.loads(line))
        self.close()
        return None

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.communicate()

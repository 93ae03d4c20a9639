"""Validation curves as TensorBoard's event files.

ARM/seed_N/               the run that each seed chose, once the experiment has ended
trials/TRACK/ARM/.../     every run, as it ends
"""

import re
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxbench.spec import events
from jaxbench.spec.errors import InputError
from jaxbench.spec.space import describe

TAG = "validation"


def _folder_name(text: str) -> str:
    return re.sub(r"[^\w.,=+-]+", "_", text).strip("._")[:120] or "_"


class Writer:
    """A listener that writes the chosen runs. `trial` writes any other."""

    def __init__(self, folder: Path) -> None:
        try:
            from tensorboardX import record_writer
            from tensorboardX.proto import event_pb2
        except ImportError:
            raise InputError(
                "--tensorboard needs tensorboardX. Install it with: pip install tensorboardX"
            ) from None
        self._folder = folder
        self._open = record_writer.RecordWriter
        self._event = event_pb2.Event

    def _write(self, folder: Path, steps: Sequence[int], curve: np.ndarray) -> None:
        """One curve. It takes the place of any that an earlier command wrote there."""
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in folder.glob("events.out.tfevents.*.jaxbench"):
            earlier.unlink()
        name = f"events.out.tfevents.{time.time():.0f}.{uuid.uuid4().hex[:8]}.jaxbench"
        file = self._open(str(folder.absolute() / name))
        file.write(
            self._event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
        )
        for step, value in zip(steps, curve.tolist(), strict=False):
            summary = {"value": [{"tag": TAG, "simple_value": value}]}
            file.write(
                self._event(wall_time=time.time(), step=step, summary=summary).SerializeToString()
            )
        file.close()

    def trial(
        self,
        track: str,
        arm: str,
        knobs: Mapping[str, object],
        seed: int,
        tuning: bool,
        steps: Sequence[int],
        curve: np.ndarray,
        **_: object,
    ) -> None:
        """Write a run that has ended."""
        parts = (
            f"{track}, {steps[-1]} steps",
            arm,
            f"tuning_seed_{seed}" if tuning else f"seed_{seed}",
            describe(knobs),
        )
        self._write(self._folder.joinpath("trials", *map(_folder_name, parts)), steps, curve)

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.RunsChosen):
            steps = event.steps or range(1, 1 + event.runs.curves.shape[1])
            for seed, curve in enumerate(event.runs.curves):
                self._write(self._folder / _folder_name(event.name) / f"seed_{seed}", steps, curve)

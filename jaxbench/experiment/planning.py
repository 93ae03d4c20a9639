"""What work would cost."""

import dataclasses
from collections.abc import Mapping, Sequence

from jaxbench.progress.run_counts import duration
from jaxbench.report import serial
from jaxbench.spec.errors import printable
from jaxbench.spec.runner import Runner
from jaxbench.spec.runs import AnyArm
from jaxbench.tuning import fitting
from jaxbench.tuning.settings import Settings
from jaxbench.tuning.tuner import RunCount

_PAGES_BYTES = 300_000


@dataclasses.dataclass(frozen=True)
class Plan:
    """What `jb.plan` finds. Printing it gives a summary. The estimates are None for scripts.

    Attributes:
        runs: The fewest and the most.
        seconds: For the middle of that range, with compiling.
        memory: The bytes of the process at its peak, or on an accelerator of one device.
        disk: The bytes of the output folder.
        commands: For scripts, a first command of each arm.

    >>> jb.plan(["sgd", "adam"], epochs=2, standard=False).runs
    (60, 112)
    """

    runs: tuple[int, int]
    seconds: float | None
    memory: int | None
    disk: int | None
    commands: Sequence[str] = ()

    def to_dict(self) -> serial.Json:
        """The same, in plain JSON types."""
        return dict(serial.strict(self))

    def __str__(self) -> str:
        lines = [f"This takes {RunCount(*self.runs)} runs."]
        if self.seconds is not None and self.memory and self.disk:
            lines.append(
                f"Expect about {duration(self.seconds)}, {self.memory / 1e6:,.0f} MB of memory, "
                f"and with --out {self.disk / 1e6:,.1f} MB on disk."
            )
        if self.commands:
            lines.append("It begins with commands such as:")
            lines += [f"  {command}" for command in self.commands]
        return "\n".join(map(printable, lines))


def of_cells(
    cells: Sequence[tuple[Runner, Mapping[str, AnyArm]]], settings: Settings, runs: RunCount
) -> Plan:
    """Each arm is tried once, and its cost is multiplied by its share of the runs."""
    seconds = 0.0
    memory = 0
    disk = 0.0
    commands = list[str]()
    for runner, named in cells:
        arms = list(named.values())
        whole = sum(fitting.run_count(runner, arms, settings)) / 2
        alone = [sum(fitting.run_count(runner, [arm, arm], settings)) for arm in arms]
        for arm, weight in zip(arms, alone, strict=True):
            commands += runner.can.first_commands(arm)
            if estimate := runner.can.estimate(arm):
                count = whole * weight / sum(alone)
                kept = max(settings.looks(len(arms) - 1))
                seconds += estimate.starting_seconds + count * estimate.run_seconds
                disk += (
                    count * estimate.run_bytes
                    + kept * estimate.weight_bytes
                    + estimate.shared_bytes / len(arms)
                )
                memory = max(memory, estimate.memory)
        disk += _PAGES_BYTES
    if not memory:
        return Plan((runs.least, runs.most), None, None, None, list(dict.fromkeys(commands)))
    return Plan((runs.least, runs.most), seconds, memory, round(disk))

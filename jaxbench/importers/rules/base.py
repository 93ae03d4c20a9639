"""What the rules for files share."""

import dataclasses
from collections.abc import Sequence

from jaxbench.importers import names
from jaxbench.importers.arms import ArmRows
from jaxbench.judge.rules.runs import Masks, ScoredRuns


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case(ScoredRuns):
    """A comparison, and the rows behind it. A fixed target has no rows, so `runs` may be one."""

    runs: Sequence[ArmRows]

    @property
    def is_wide(self) -> bool:
        """Whether each arm has a column of its own."""
        return self.runs[0].scores != self.runs[-1].scores

    def is_keyed_by(self, role: str) -> bool:
        """Whether a column with a name of this kind tells the runs apart."""
        return any(names.is_a(role, key) for key in self.runs[-1].keys)

    def where(self, masks: Masks) -> str:
        """Words such as "new, line 3, 7" for the masked runs."""
        pairs = zip(self.runs, masks, strict=True)
        return "; ".join(
            f"{runs.name}, {runs.table.where(mask)}" for runs, mask in pairs if mask.any()
        )

"""The `Objective`: which of a script's printed numbers count. It stands where a track does."""

import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from jaxbench.importers.printed import MOST_VALUES
from jaxbench.scripts import dispatch, placeholders
from jaxbench.scripts.runner import ScriptRunner
from jaxbench.scripts.scoring import Scoring
from jaxbench.scripts.script import Script
from jaxbench.spec.direction import ask, says_higher
from jaxbench.spec.errors import InputError, require_count, unknown
from jaxbench.spec.runner import Runner, RunnerOptions, Task, TaskAbilities, TrackFacts
from jaxbench.spec.space import Space, is_number


@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    """The scores that scripts or functions give. It stands in place of a track.

    Attributes:
        metric: The name of the score that the verdict is about, such as "test_loss".
        select: The name of the score that tuning goes by, such as "val_loss". Without one, each
            seed's chosen configuration is trained once more on a fresh seed, and that is scored.
        higher_is_better: The metric's direction. It must be given unless the name tells it.
        ideal: The best score that any model can expect, if it is known.
        patterns: For a name that cannot be read as it is printed, a regular expression whose group
            is the value.
        last: Each score is the mean of this many of its last values.
        select_higher_is_better: The direction of `select`. By default it is the metric's, unless
            the two names say otherwise, as "val_loss" does beside "test_accuracy".
        name: Shown in reports.
        take: Which checkpoint counts: "last", or the "best" by `select`. By default it is the last,
            and the verdict is withheld if the best ones would reverse it.

    >>> def train(seed, decay):
    ...     return {"loss": 1 - decay + np.random.default_rng(seed).uniform(0, 0.1)}
    >>> arms = [jb.Script(train, {"decay": [d]}, name=f"decay {d}") for d in (0.0, 0.2)]
    >>> jb.run(jb.Experiment(jb.Objective("loss"), *arms), seeds=6).worked
    True
    """

    metric: str
    select: str | None = None
    _: dataclasses.KW_ONLY
    higher_is_better: bool | None = None
    ideal: float | None = None
    patterns: Mapping[str, str] | None = None
    last: int = 1
    select_higher_is_better: bool | None = None
    name: str = "scripts"
    take: str | None = None

    def __post_init__(self) -> None:
        names = [self.metric, self.metric if self.select is None else self.select]
        if not all(isinstance(name, str) and name.strip(" _") for name in names):
            raise InputError("metric and select must be the names of scores, such as 'val_loss'.")
        require_count("last", self.last, most=MOST_VALUES)
        if self.take not in (None, "last", "best"):
            raise unknown("value of --take:", self.take, ("last", "best"))
        if self.take == "best" and self.last > 1:
            raise InputError("--last averages the final scores. Leave it out, or --take best.")
        if self.ideal is not None and not (is_number(self.ideal) and math.isfinite(self.ideal)):
            raise InputError(f"ideal must be a finite score, not {self.ideal!r}.")
        for name, pattern in (self.patterns or {}).items():
            if name not in names:
                raise unknown("score to give a pattern for:", name, dict.fromkeys(names))
            try:
                re.compile(pattern)
            except (re.error, TypeError) as error:
                raise InputError(f"The pattern for {name} is not valid: {error}.") from None


def _direction(objective: Objective) -> bool | None:
    stated = objective.higher_is_better
    return says_higher(objective.metric) if stated is None else stated


def _scoring(objective: Objective) -> Scoring:
    metric = objective.metric
    higher = bool(_direction(objective))
    patterns = objective.patterns or {}
    select = objective.select or metric
    if select.replace(" ", "_") == metric.replace(" ", "_") and select not in patterns:
        select = metric
    stated = objective.select_higher_is_better
    named = says_higher(select)
    if stated is None:
        stated = higher if named in (None, says_higher(metric)) else named
    negated = select != metric and stated != higher
    return Scoring(
        metric, select, higher, negated, objective.ideal, patterns, objective.last, objective.take
    )


class ScriptTask(Task):
    """An `Objective`, trained by running scripts. `epochs` fills their `{epochs}`."""

    def __init__(self, objective: Objective, epochs: int | None = None) -> None:
        self.objective = objective
        self.scoring = _scoring(objective)
        self.name = objective.name
        self.epochs = epochs
        self.can = TaskAbilities(
            require_direction=self._require_direction,
            require_folder=self._require_folder,
            require_knobs=self._require_knobs,
        )

    def runner(self, options: RunnerOptions) -> Runner:
        return ScriptRunner(self, self.scoring, options)

    def space(self, arm: object) -> Space:
        if not isinstance(arm, Script):
            raise InputError(
                "A jb.Objective needs jb.Script arms, or else only jb.Function arms, not a "
                f"{type(arm).__name__}."
            )
        return arm.space or {}

    def facts(self) -> TrackFacts:
        scoring = self.scoring
        outline = repr((scoring, self.epochs)).replace(", take=None", "")  # As ledgers have it.
        return TrackFacts(self.name, scoring.metric, scoring.higher_is_better, outline, (), ())

    def changed(
        self, model: object = None, epochs: int | None = None, steps: int | None = None
    ) -> Task:
        if model is not None or steps is not None:
            raise InputError("A script chooses its own model and steps. Leave those out.")
        return ScriptTask(self.objective, epochs or self.epochs)

    def _require_direction(self) -> None:
        if _direction(self.objective) is None:
            raise InputError(ask(self.objective.metric))

    def _require_folder(self, out: Path) -> None:
        dispatch.require_apart(out)

    def _require_knobs(self, arm: Script, names: Collection[str]) -> None:
        self.space(arm)
        placeholders.require_filled(arm, names, self.epochs)

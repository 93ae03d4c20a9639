"""Training arms, a batch of seeds at a time."""

from collections.abc import Iterator, Mapping, Sequence

from jaxbench.judge.study import Study
from jaxbench.spec.runner import Runner
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.seeds import Seed
from jaxbench.spec.space import Config
from jaxbench.tuning.fitting import tuner_of
from jaxbench.tuning.settings import Settings
from jaxbench.tuning.stages import most_flops


def grow(
    runner: Runner,
    arms: Mapping[str, AnyArm],
    settings: Settings,
    starts: Mapping[str, Config] | None = None,
    *,
    flops: float | None = None,
    references: bool = True,
    math_passed: bool | None = None,
    in_campaign: bool = False,
    arm_ids: Sequence[str] = (),
) -> Iterator[Study]:
    """Carry out the protocol on `runner`, and yield the study after each batch of seeds.

    Args:
        starts: Where the arms that it names begin their search.
        flops: What each run gets at equal compute; by default what the first arm needs.
        references: Whether the reference predictors are scored on the same seeds.
    """
    listed = list(arms.values())
    scores = list[dict[str, float]]()
    if settings.budget == "compute":
        runner.can.equalise(flops or most_flops(runner, listed[0]))
    if references:
        runner.can.expect_references(listed)
    for trained in tuner_of(settings).train(runner, arms, settings, starts or {}):
        new = range(len(scores), len(trained[0].confirmed.chosen))
        if references:
            scores += runner.can.references(listed, [Seed(settings.seed, number) for number in new])
        names = scores[0] if scores else ()
        by_name = {name: [seed_scores[name] for seed_scores in scores] for name in names}
        known = runner.setup, settings, trained, by_name, runner.resumed, math_passed
        yield Study(*known, in_campaign=in_campaign, arm_ids=arm_ids)

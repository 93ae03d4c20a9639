"""When an experiment that adds seeds until it is decided stops, and when it goes on."""

import lookup
import numpy as np
import pytest
from lookup import LR, valley

import jaxbench as jb
from jaxbench.campaign.matchup import Matchup
from jaxbench.experiment.growth import grow
from jaxbench.judge.looks import until_decided
from jaxbench.judge.suite import Place, SuiteStudy
from jaxbench.runners.table import TableArm
from jaxbench.spec.runner import RunnerOptions
from jaxbench.tuning.settings import Settings

AS_EACH_KIND = pytest.mark.parametrize(
    "kind",
    [lambda study: study, Matchup, lambda study: SuiteStudy([Place("table")], [study])],
    ids=["run", "campaign", "suite"],
)


def slow_starter(later, space=LR):
    """The idea loses heavily on seven of the first eight seeds, and then by `later`, repeated."""
    deficit, rows = np.zeros(lookup.TABLE.rows), np.random.default_rng(0).permutation(256)
    deficit[rows] = [-0.02, *[0.2] * 7, *np.resize(later, len(rows) - 8)]

    def arm(extra, axis):
        return TableArm(lambda k, rows: (valley(k["lr"], 0.1), 1 + extra[rows]), {"lr": axis})

    arms = {"baseline": arm(0 * deficit, LR), "idea": arm(deficit, space)}
    return grow(
        lookup.TABLE.runner(RunnerOptions()), arms, Settings("auto", accept="identical_arms")
    )


@AS_EACH_KIND
def test_unsettled_tuning_gets_more_seeds_while_the_test_is_inconclusive(kind):
    eight, sixteen, *_, last = until_decided(map(kind, slow_starter([0.01, -0.17]))).looks
    assert (eight.verdicts, sixteen.verdicts) == (["inconclusive"], ["not judged"])
    assert last.verdicts == ["helps"]


@AS_EACH_KIND
def test_a_difference_that_unsettled_tuning_may_have_made_is_not_pursued(kind):
    done = until_decided(map(kind, slow_starter([0.01, 0.02])))
    assert (done.seeds, done.looks[-1].verdicts) == (16, ["not judged"])


@AS_EACH_KIND
def test_a_finding_that_seeds_cannot_mend_stops_at_the_first_look(kind):
    held_back = jb.log(1e-3, 1e-2, bounds=(None, 1e-2))
    done = until_decided(map(kind, slow_starter([0.01, -0.17], held_back)))
    assert (done.seeds, done.looks[-1].verdicts) == (8, ["not judged"])

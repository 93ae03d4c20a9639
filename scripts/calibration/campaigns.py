"""Whole campaigns, replayed on the AdamW table with two live knobs."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

import numpy as np

from calibration import families, replay
from jaxbench.campaign import ledger as events
from jaxbench.campaign import screening
from jaxbench.judge.study import Study
from jaxbench.protocol.stages import Settings

GAIN = 0.1


def _ledger(seed: int) -> events.Ledger:
    facts, identity = events.TrackFacts("", "", False, "", (), ()), events.Identity("", "", "")
    start = events.Start(1, "", 0.05, seed, 128, "steps", 1.0, facts, "", identity, {}, None)
    return events.Ledger(start, start)


def campaign(
    ideas: int, real: Collection[int], folder: Path, decades: float, number: int
) -> list[float]:
    """The placebos kept, the real gains kept and the runs spent, then whether any placebo would be
    kept by a rule of p <= 0.05, and by a rule of a better mean, on an experiment of 8 seeds.

    The ideas at the positions `real` are 10% better than the champion of their time. A negative
    position is drawn at random.
    """
    rng, table, ledger = (
        np.random.default_rng(number),
        families.load(folder / "adamw.npz"),
        _ledger(number),
    )
    chance = families.Chance(rng, decades)
    drawn = rng.choice(ideas, len(real), replace=False)
    places = {place if place >= 0 else int(other) for place, other in zip(real, drawn, strict=True)}
    screen = Settings(events.SCREEN_SEEDS, ledger.root("screen"), trials=screening.trials(2))
    order, counts, naive = rng.permutation(len(table.test)), [0, 0, 0], [False, False]

    def alone(version: families.Version, factor: float) -> Study:
        (study,) = replay.studies(table, [version], [factor], screen, order)
        counts[2] += study.arms[0].runs
        return study

    champion, level = families.USUAL(chance, table, False), 1.0
    champions = alone(champion, level)
    for k in range(ideas):
        idea, factor = families.USUAL(chance, table, True), level * (1 - GAIN * (k in places))
        pair, own = ([champion, idea], [level, factor]), alone(idea, factor)
        if not (k in places or all(naive)):
            fresh = Settings(8, int(rng.integers(2**31)))
            (study,) = replay.studies(table, *pair, fresh, rng.permutation(len(order)))
            test = study.evidence()[0].comparison
            assert test
            naive = [naive[0] or test.ci[1] < 0, naive[1] or test.delta_mean < 0]
        met = Study(own.setup, screen, [*champions.arms, *own.arms], {})
        if screening.screened(met.evidence()[0], ()):
            continue
        settings = ledger.next_confirmation()
        ledger = ledger.after(events.Begin("", "", "", None, {}))
        ledger = ledger.after(events.Confirm(settings.alpha, settings.seed))
        batches = replay.studies(table, *pair, settings, rng.permutation(len(order)), True)
        done = screening.confirmed(dataclasses.replace(one, in_campaign=True) for one in batches)
        status = screening.status(done)
        ledger = ledger.after(events.End(status, events.ACTIONS[status]))
        counts[2] += sum(arm.runs for arm in done.arms)
        if status == "kept":
            counts[k in places] += 1
            champion, level, champions = idea, factor, own
    return [*counts, *naive]

"""Whole campaigns on the table runner: the AdamW table, with two live knobs."""

import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

import jaxbench as jb
from calibration import families, replay
from jaxbench.protocol.settings import Settings

GAIN = 0.1


def campaign(
    ideas: int, real: Collection[int], folder: Path, decades: float, number: int
) -> list[float]:
    """The placebos kept, the real gains kept and the runs spent, then whether any placebo would be
    kept by a rule of p <= 0.05, and by a rule of a better mean, on an experiment of 8 seeds.

    The ideas at the positions `real` are 10% better than the champion of their time. A negative
    position is drawn at random.
    """
    rng, table = np.random.default_rng(number), families.load(folder / "adamw.npz")
    chance, drawn = families.Chance(rng, decades), rng.choice(ideas, len(real), replace=False)
    places = {place if place >= 0 else int(other) for place, other in zip(real, drawn, strict=True)}
    champion, level = families.STEP_AND_DECAY(chance, table, False), 1.0
    counts, naive = [0, 0, 0], [False, False]
    with tempfile.TemporaryDirectory() as scratch:
        night = jb.Campaign(scratch, table.task, table.arm(champion, name="first"), seed=number)
        for k in range(ideas):
            idea = families.STEP_AND_DECAY(chance, table, True)
            if not (k in places or all(naive)):
                fresh = Settings(8, int(rng.integers(2**31)))
                (study,) = replay.pair(table, [champion, idea], 0, fresh)
                test = study.evidence[0].comparison
                assert test
                naive = [naive[0] or test.ci[1] < 0, naive[1] or test.delta_mean < 0]
            factor = level * (1 - GAIN * (k in places))
            attempt = night.attempt(table.arm(idea, factor, f"idea {k}"))
            assert attempt.status != "crashed", attempt.error
            counts[2] += attempt.runs
            if attempt.status == "kept":
                counts[k in places] += 1
                champion, level = idea, factor
    return [*counts, *naive]

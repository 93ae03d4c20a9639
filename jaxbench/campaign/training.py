"""A campaign's training: its screens, its confirmations, and what tells arms and tracks apart."""

import contextlib
import dataclasses
import functools
import importlib.metadata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxbench.api import pair, progress, study
from jaxbench.campaign import screening
from jaxbench.campaign.ledger import SCREEN_SEEDS, Identity, Ledger, TrackFacts
from jaxbench.engine import choices, identity, memo
from jaxbench.engine.trainer import Trainer
from jaxbench.judge.study import Study, until_decided
from jaxbench.protocol import search
from jaxbench.protocol.stages import Settings
from jaxbench.spec import experiment
from jaxbench.spec.experiment import Arm
from jaxbench.spec.runs import Configs
from jaxbench.spec.seeds import Seed
from jaxbench.storage.store import Store
from jaxbench.tracks.track import Track, draw_data, source_of

TOTAL_SEEDS = 16
_SMALL_RUN = 3e9
"""Below this many FLOPs in a run, compiling an idea takes longer than all its training."""


class Named(NamedTuple):
    """An arm and what the campaign calls it."""

    name: str
    arm: Arm


@functools.cache
def _software() -> str:
    """The kit's own files count, since it may change what it traces within one version."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    own = identity.of_text(*(path.read_bytes() for path in files))[:8]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("jax", "flax", "optax")]
    return ", ".join([f"jaxbench {own}", *versions, jax.local_devices()[0].device_kind])


def facts_of(track: Track) -> TrackFacts:
    """Its data are summed, not hashed: another processor may round a generated number otherwise."""
    source, draw = source_of(track), draw_data(track, Seed(0, 0))
    arrays = [np.asarray(a) for a in jax.tree.leaves((source.pool, draw.parts, source.scale))]
    sums = [
        float(np.nansum(np.sin(0.7 * np.arange(len(rows))) ** 2 * rows))
        for a in arrays
        if a.size
        for rows in [np.nansum(abs(np.atleast_1d(a)).reshape(len(np.atleast_1d(a)), -1), 1, float)]
    ]
    sizes = track.epochs, track.batch_size, track.outputs, track.ideal, [a.shape for a in arrays]
    return TrackFacts(
        str(track.name),
        track.metric_name,
        track.higher_is_better,
        repr(sizes),
        sums,
        list(track.notes),
    )


def same_track(a: TrackFacts, b: TrackFacts) -> bool:
    """Whether they agree on all but their names."""
    alike = (a.metric, a.higher_is_better, a.outline) == (b.metric, b.higher_is_better, b.outline)
    return alike and np.allclose(a.sums, b.sums, rtol=1e-6, atol=0)


def identify(arm: Arm, trainer: Trainer) -> Identity:
    """Trace the arm on its starting configurations."""
    space = experiment.search_space(arm, trainer.track.model)
    configs = [study.accepted(arm, trainer, config) for config in search.start(space)]
    found = [one for one, _ in trainer.tracer.split(arm, Configs.of(configs))]
    programs = [(one.written.fingerprint, one.feed.budget) for one in found]
    tuning = f"{dict(sorted(space.items()))}, retune {sorted(arm.retune)}"
    unnamed = experiment.arm_name(dataclasses.replace(arm, name=None), "arm")
    outline = f"{unnamed}, {found[0].written.parameters} parameters, {tuning}"
    return Identity(
        identity.of_text(programs, tuning)[:32], f"{_software()}, {trainer.precision}", outline
    )


class CampaignTraining:
    """A campaign's track. On a finite one, only confirmations are scored on the sealed rows."""

    def __init__(self, track: Track, seed: int, folder: Path) -> None:
        self._open = self._sealed = track
        self._folder, self.note = folder, None
        if seal := source_of(track).seal:
            *sources, rows = seal(Seed(seed, 0, tuning=True).keys()[0])
            self.note = (
                f"Only confirmations are scored on {rows:,} sealed rows, "
                "and the verdicts hold for those."
            )
            self._open, self._sealed = (
                dataclasses.replace(track, draw=source, notes=(*track.notes, self.note))
                for source in sources
            )
        self._attempts = 0
        self._screened: dict[tuple[Arm, int], Study] = {}

    @contextlib.contextmanager
    def trainer(
        self, ledger: Ledger | None, sealed: bool = False, store: Store | None = None
    ) -> Iterator[Trainer]:
        """A new one, which sees users' functions as they are now."""
        small = ledger is not None and ledger.start.flops < _SMALL_RUN
        track = self._sealed if sealed else self._open
        with (
            choices.using(quick=small),
            progress.bar() as bar,
            Trainer(track, 0, None, store, bar) as made,
        ):
            yield made

    def tidy(self) -> None:
        """Forget earlier ideas' programs, so that a long night needs no more memory than an hour.

        JAX keeps every trace of its own functions, and each idea adds some, until it is told.
        """
        memo.trim(32)
        self._attempts += 1
        if self._attempts % 20 == 0:
            jax.clear_caches()

    def _growing(
        self,
        ledger: Ledger,
        arms: list[Named],
        settings: Settings,
        trainer: Trainer,
        **options: bool,
    ) -> Iterator[Study]:
        names = pair.told_apart(arms[0].name, arms[1].name) if arms[1:] else [arms[0].name]
        named = {name: one.arm for name, one in zip(names, arms, strict=True)}
        looks = study.growing(named, settings, trainer, None, flops=ledger.start.flops, **options)  # type: ignore[arg-type]
        return (dataclasses.replace(one, in_campaign=True) for one in looks)

    def screen_settings(self, ledger: Ledger, *arms: Arm) -> Settings:
        """The same trials for all of `arms`."""
        spaces = [experiment.search_space(arm, self._open.model) for arm in arms]
        axes = max(map(len, map(experiment.retuned_axes, arms, spaces)))
        return Settings(
            SCREEN_SEEDS,
            ledger.root("screen"),
            trials=screening.trials(axes),
            budget=ledger.start.budget,
        )

    def champions_screen(self, ledger: Ledger, champion: Named, settings: Settings) -> Study:
        """Its runs are trained once, and kept in the folder for other processes."""
        key = champion.arm, settings.trials or 0
        if key not in self._screened:
            self._screened = {k: own for k, own in self._screened.items() if k[0] is champion.arm}
            with self.trainer(ledger, store=Store(self._folder)) as trainer:
                (self._screened[key],) = self._growing(ledger, [champion], settings, trainer)
        return self._screened[key]

    def screen(self, ledger: Ledger, champions: Study, idea: Named, trainer: Trainer) -> Study:
        """The idea, beside the champion's runs on the screening seeds."""
        (own,) = self._growing(ledger, [idea], champions.settings, trainer, references=False)
        arms = [*champions.arms, *own.arms]
        names = pair.told_apart(arms[0].name, arms[1].name)
        arms = [dataclasses.replace(arm, name=name) for arm, name in zip(arms, names, strict=True)]
        return dataclasses.replace(champions, arms=arms, resumed=0).looked()

    def confirm(self, ledger: Ledger, arms: list[Named], settings: Settings) -> Study:
        """A whole new experiment."""
        with self.trainer(ledger, sealed=True) as trainer:
            return screening.confirmed(
                self._growing(ledger, arms, settings, trainer, every_batch=True)
            )

    def total(self, ledger: Ledger, baseline: Named, champion: Named) -> Study:
        """The champion against the first baseline, on fresh seeds."""
        settings = Settings(TOTAL_SEEDS, ledger.root("total"), budget=ledger.start.budget)
        with self.trainer(ledger) as trainer:
            return until_decided(self._growing(ledger, [baseline, champion], settings, trainer))

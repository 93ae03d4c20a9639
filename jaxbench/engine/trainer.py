"""From a list of runs to their outcomes: grouping, chunking, resuming and sharing the work."""

import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, Protocol

import jax
import numpy as np

from jaxbench.engine import backend, hosts, program
from jaxbench.engine.chunk import Chunk, Workshop, train_chunk
from jaxbench.engine.compiler import Compiler
from jaxbench.engine.inputs import feed_for, nbytes
from jaxbench.engine.outcome import Job, Outcome
from jaxbench.engine.program import Program
from jaxbench.engine.recipe import Recipe
from jaxbench.spec.errors import InputError
from jaxbench.spec.space import config_key
from jaxbench.storage import store
from jaxbench.tracks.track import Track


class Progress(Protocol):
    """Hears how the work is going, possibly from several threads."""

    def expect(self, stage: str, runs: int) -> None: ...
    def advance(self, runs: float) -> None: ...


class Trainer:
    """Trains runs on one track. Use it as a context manager."""

    def __init__(
        self, track: Track, root: int, saved: store.Store | None, progress: Progress
    ) -> None:
        self.feed = feed_for(track, root)
        self.backend = backend.detect()
        self.backend.calls_that_fit(3 * nbytes(self.feed.shapes))  # Before any are made.
        self.compiler = Compiler(self.feed, self.backend)
        self.resumed = 0
        self._store = saved
        self._progress = progress
        self._data_digest = functools.cache(self.feed.fingerprint)

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.compiler.close()

    @functools.cached_property
    def _pool(self) -> Any:
        if len(self.backend.devices) == 1:
            return jax.device_put(self.feed.pool)
        return jax.device_put(self.feed.pool, program.shardings(self.backend)[1])

    def train(self, stage: str, jobs: Sequence[Job], keep_weights: bool = False) -> list[Outcome]:
        """The outcome of each job, in order."""
        served = self._programs(jobs)
        self._require_agreement(jobs, served)
        # Runs of one seed go together, so that its data is drawn once.
        share = sorted(hosts.own_share(len(jobs)), key=lambda i: jobs[i].seed)
        self._progress.expect(stage, len(share))
        done: dict[int, Outcome] = {}
        ids = dict.fromkeys(share, "")
        if self._store:
            for i in share:
                ids[i] = self._run_id(jobs[i], served[i][1], keep_weights)
                if earlier := self._store.finished(ids[i]):
                    done[i] = earlier
            self.resumed += len(done)
            self._progress.advance(len(done))
        chunks = {
            members: Chunk(
                served[members[0]][1],
                served[members[0]][0].traced,
                [jobs[i] for i in members],
                [ids[i] for i in members],
            )
            for members in self._split([i for i in share if i not in done], served)
        }
        for members, results in self._execute(chunks, keep_weights):
            done.update(zip(members, results, strict=True))
        for others in hosts.gather(done):
            done = done | others
        return [done[i] for i in range(len(jobs))]

    def _programs(self, jobs: Sequence[Job]) -> list[tuple[Recipe, Program]]:
        distinct = {(job.arm, id(job.config)): job for job in jobs}
        served = {key: self.compiler(job.arm, job.config) for key, job in distinct.items()}
        return [served[job.arm, id(job.config)] for job in jobs]

    def _require_agreement(
        self, jobs: Sequence[Job], served: Sequence[tuple[Recipe, Program]]
    ) -> None:
        if jax.process_count() > 1 and jobs:
            asked = [(config_key(job.config), job.seed) for job in jobs]
            sizes = [(one.parameters, one.step_flops) for _, one in served]
            view = store.run_id("", self._data_digest(jobs[0].seed), (asked, sizes))
            if len(set(hosts.gather(view))) > 1:
                raise InputError(
                    "The processes are running different experiments. "
                    "Give each the same files, data and flags."
                )

    def _run_id(self, job: Job, compiled: Program, keep_weights: bool) -> str:
        settings = (config_key(job.config), keep_weights)
        return store.run_id(compiled.fingerprint, self._data_digest(job.seed), settings)

    def _split(
        self, pending: Sequence[int], served: Sequence[tuple[Recipe, Program]]
    ) -> list[tuple[int, ...]]:
        """Chunks of even size, enough to occupy every worker, with the programs taking turns."""
        groups: dict[Recipe, list[int]] = {}
        for i in pending:
            groups.setdefault(served[i][0], []).append(i)
        workers, chunked = self.backend.workers, []
        for members in groups.values():
            plan = served[members[0]][1].plan
            size = plan.slots * len(self.backend.devices)
            if plan.segment < self.feed.steps:
                # A chunk in progress is found again only if a later command cuts it the same way.
                parts = np.split(members, range(size, len(members), size))
            else:
                parts = np.array_split(members, workers * -(-len(members) // (size * workers)))
            chunked.append([tuple(part.tolist()) for part in parts if len(part)])
        return [part for turn in itertools.zip_longest(*chunked) for part in turn if part]

    def _execute(
        self, chunks: dict[tuple[int, ...], Chunk], keep_weights: bool
    ) -> Iterator[tuple[tuple[int, ...], list[Outcome]]]:
        largest = max((chunk.program.device_bytes for chunk in chunks.values()), default=0)
        workers = min(self.backend.workers, self.backend.calls_that_fit(largest))
        devices, stop = len(self.backend.devices), threading.Event()
        shop = Workshop(
            self.feed, self._pool, devices, self._store, keep_weights, stop, self._progress.advance
        )
        threads = ThreadPoolExecutor(workers, "jaxbench-train")
        try:
            futures = {threads.submit(train_chunk, c, shop): key for key, c in chunks.items()}
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            stop.set()
            threads.shutdown(cancel_futures=True)

"""Time jaxbench beside its peers, and print the tables of docs/performance.md.

    pip install '.[benchmark]'
    python scripts/benchmark.py                  # everything
    python scripts/benchmark.py models --tracks tabular

Every measurement is a fresh process. Trust the ratios within one run, not the seconds.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import jaxbench as jb
from jaxbench.cli import ideas
from jaxbench.engine import backend, run
from jaxbench.engine.inputs import Feed
from jaxbench.engine.recipe import Modes, Recipe
from jaxbench.protocol import confirm, locate
from jaxbench.spec import experiment
from jaxbench.spec.seeds import Seed

RUNS = {"tabular": 64, "vision": 16, "dynamics": 16, "sequence": 16}
ROUNDS = 2
PEERS = {
    "eager": "PyTorch, one run after another",
    "vmapped": "torch.func.vmap, fused Adam",
    "jax": "jitted JAX, one run after another",
}
PYTHON = sys.executable
JAXBENCH = str(Path(PYTHON).with_name("jaxbench"))

# A child's peak memory starts from its parent's, so a small process in between measures it.
_MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, timeout=1800)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Process(NamedTuple):
    """A finished command."""

    seconds: float
    megabytes: float
    output: str


def measure(*command: object, cache: object = "off") -> Process:
    """Run `command` to its end."""
    env = os.environ | {"JAXBENCH_CACHE": str(cache), "PYTHONPATH": str(Path(__file__).parent)}
    wrapped = [PYTHON, "-S", "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(wrapped, env=env, stdout=subprocess.PIPE, text=True, check=True)
    output, _, last = done.stdout.rstrip().rpartition("\n")
    seconds, peak = map(float, last.split())
    return Process(seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), output)


def table(header: str, rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, a row at a time."""
    print(f"\n| {header} |\n" + "|---" * (header.count("|") + 1) + "|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def export(feed: Feed, seeds: Sequence[Seed], path: Path) -> Path:
    """Save each seed's data and batch order, so that the peers train on exactly the same."""
    records = []
    for draw, inputs in map(feed, seeds):
        record = {"order": inputs.order, "unit": np.float32(draw.unit)}
        for part in range(3):
            record[f"x{part}"], record[f"y{part}"] = draw.take(part, slice(None))
        records.append(record)
    stacked: dict[str, Any] = {name: np.stack([r[name] for r in records]) for name in records[0]}
    np.savez(path, marks=run.curve_steps(feed), **stacked)
    return path


def matmul_rate() -> float:
    """FLOP/s of a large float32 product."""
    a = jax.numpy.ones((2048, 2048))
    times = []
    for _ in range(10):
        started = time.perf_counter()
        (a @ a).block_until_ready()
        times.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(times)


def _thread_counts(contender: str) -> list[int]:
    """Small eager models can be faster on one thread, so that peer gets the better of two tries."""
    cores = backend.detect().cores
    return sorted({1, cores}) if contender == "eager" else [cores]


def _contend(track: str, data: Path) -> dict[str, dict[str, float]]:
    """Each contender's fastest process. They take turns, since a shared machine's speed drifts."""
    tries: dict[str, list[Any]] = {contender: [] for contender in ("jaxbench", *PEERS)}
    for _ in range(ROUNDS):
        for contender, results in tries.items():
            for threads in _thread_counts(contender):
                done = measure(PYTHON, "-m", "peers", contender, track, data, threads)
                results.append(json.loads(done.output) | {"megabytes": done.megabytes})
    return {
        name: min(results, key=lambda result: result["warm"]) for name, results in tries.items()
    }


def models(folder: Path, tracks: Sequence[str]) -> None:
    """Adam at lr 0.01 on each track's default model."""
    rate = matmul_rate()
    print(f"\nA 2048 x 2048 float32 product runs at {rate / 1e9:.0f} GFLOP/s.")

    def rows() -> Iterable[Sequence[object]]:
        for name in tracks:
            feed = Feed(jb.Track.named(name), 0)
            data = export(feed, [Seed(0, n) for n in range(RUNS[name])], folder / f"{name}.npz")
            recipe = Recipe.of(jb.Arm(optax.adam), {"learning_rate": 0.01}, Modes())
            flops = run.build_run(recipe, feed, on_cpu=True).step_flops * feed.steps * RUNS[name]
            results = _contend(name, data)
            for contender, title in {"jaxbench": "**jaxbench**", **PEERS}.items():
                result, ours = results[contender], results["jaxbench"]
                if not 2 / 3 < result["score"] / ours["score"] < 3 / 2:
                    raise SystemExit(f"{title} scores {result['score']}, jaxbench {ours['score']}.")
                yield (
                    f"{feed.track.model}, {RUNS[name]} runs" if result is ours else "",
                    title,
                    f"{result['cold']:.1f}",
                    f"{result['warm']:.2f}",
                    f"{result['warm'] / ours['warm']:.1f}",
                    f"{result['megabytes']:.0f}",
                    f"{flops / result['warm'] / rate:.0%}",
                    f"{result['score']:.3g}",
                )

    header = "work | contender | cold s | warm s | warm ratio | peak MB | of matmul rate | score"
    table(header, rows())


def _same_runs(report: Any, seeds: Sequence[Seed]) -> dict[str, list[Any]]:
    """Every (configuration, position in `seeds`) that the report's experiment trained."""
    idea, arms = ideas.load(ideas.locate("predictive_gain")), {}
    for role in ("baseline", "idea"):
        record, arm = report["bench_report"][role], getattr(idea, role)
        space = experiment.search_space(arm, jb.Track.named("tabular"))
        entrant = confirm.Entrant(arm, space, record["best_cfg"], tuple(record["retuned"]))
        arms[record["name"]] = [
            (config, position)
            for position, seed in enumerate(seeds)
            for config in (
                [trial["cfg"] for trial in record["sweep"]]
                if seed.tuning
                else confirm.trial_configs(entrant, seed, confirm.TRIALS)
            )
        ]
    return arms


def command(folder: Path) -> None:
    """The whole of `jaxbench run predictive_gain`, against scripts that train the same runs."""
    call = (JAXBENCH, "run", "predictive_gain", "--json")
    cold = [measure(*call, cache=folder / f"cache{k}") for k in range(3)]
    warm = [measure(*call, cache=folder / "cache0") for _ in range(3)]
    seeds = [*locate.tuning_seeds(0), *(Seed(0, n) for n in range(8))]
    runs = _same_runs(json.loads(cold[0].output), seeds)
    (folder / "runs.json").write_text(json.dumps(runs))
    data = export(Feed(jb.Track.named("tabular"), 0), seeds, folder / "command.npz")
    ours = [statistics.median(one.seconds for one in tries) for tries in (cold, warm)]
    times = {"jaxbench, empty compile cache": ours[0], "jaxbench, warm cache": ours[1]}
    for peer, title in {
        "eager": PEERS["eager"],
        "vmapped": "torch.func.vmap, an arm at once",
    }.items():
        script = (PYTHON, "-m", "peers", peer, "tabular", data)
        times[title] = min(
            measure(*script, n, folder / "runs.json").seconds for n in _thread_counts(peer)
        )
    table(
        f"{sum(map(len, runs.values()))} runs | seconds | ratio to cold | ratio to warm",
        [
            (name, f"{t:.1f}", f"{t / ours[0]:.1f}", f"{t / ours[1]:.1f}")
            for name, t in times.items()
        ],
    )


def startup(folder: Path) -> None:
    """Commands that train nothing, against importing JAX."""
    commands = {
        'python -c "import jax"': (PYTHON, "-c", "import jax"),
        "jaxbench --help": (JAXBENCH, "--help"),
        "jaxbench list": (JAXBENCH, "list"),
    }
    times = [statistics.median(measure(*c).seconds for _ in range(7)) for c in commands.values()]
    rows = zip(commands, times, strict=True)
    table(
        "command | seconds | ratio",
        [(f"`{c}`", f"{t:.2f}", f"{t / times[0]:.2f}") for c, t in rows],
    )


def _growth(title: str, sizes: Sequence[int], call: Callable[[int], Process]) -> None:
    results = [call(size) for size in sizes]
    first = results[0]
    table(
        f"{title} | seconds | ratio | peak MB | ratio",
        [
            (
                f"{size:,}",
                *(f"{one.seconds:.1f}", f"{one.seconds / first.seconds:.1f}"),
                *(f"{one.megabytes:.0f}", f"{one.megabytes / first.megabytes:.2f}"),
            )
            for size, one in zip(sizes, results, strict=True)
        ],
    )


def scale(folder: Path) -> None:
    """Many runs in one warm sweep."""
    code = (
        "import optax, time, jaxbench as jb\n"
        "configs = [dict(learning_rate=0.003 * k) for k in range(1, 11)]\n"
        "for seeds in (1, {}):\n"
        "    start = time.perf_counter()\n"
        "    jb.sweep('tabular', jb.Arm(optax.adam), configs, seeds=seeds)\n"
        "print(time.perf_counter() - start)"
    )

    def call(runs: int) -> Process:
        done = measure(PYTHON, "-c", code.format(runs // 10))
        return done._replace(seconds=float(done.output))

    _growth("runs", (1_000, 10_000), call)


def rows(folder: Path) -> None:
    """`jaxbench race adam lion` on a CSV of 50 columns, from start to finish."""

    def call(count: int) -> Process:
        values = np.random.default_rng(0).normal(size=(count, 50))
        values[:, -1] += 2 * values[:, 0] * values[:, 1] + 3 * np.sin(values[:, 2])
        names = ",".join([*(f"x{k}" for k in range(49)), "y"])
        np.savetxt(folder / "rows.csv", values, "%.6f", ",", header=names, comments="")
        return measure(
            JAXBENCH, "race", "adam", "lion", "--data", folder / "rows.csv", "--target", "y"
        )

    _growth("rows", (20_000, 200_000), call)


def main() -> None:
    """Run the chosen sections."""
    sections: dict[str, Callable[[Path], None]] = {
        "models": lambda folder: models(folder, options.tracks),
        **{section.__name__: section for section in (command, startup, scale, rows)},
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--tracks", nargs="+", choices=list(RUNS), default=list(RUNS))
    options = parser.parse_args()
    if wrong := set(options.sections) - set(sections):
        parser.error(f"unknown section {wrong.pop()!r}; choose from {', '.join(sections)}")
    found = backend.detect()
    print(
        f"{platform.machine()}, {found.cores} cores, {found.devices[0].device_kind}; "
        f"Python {platform.python_version()}, jax {jax.__version__}"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in options.sections or sections:
            sections[name](Path(folder))


if __name__ == "__main__":
    main()

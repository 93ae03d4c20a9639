"""Measure how often a placebo is called significant, and how often a real gain is found.

Every experiment is a whole `jb.run` with real training and a root seed of its own.

    python scripts/calibrate.py --log runs/calibration.jsonl     # the table in docs/method.md
    python scripts/calibrate.py --scale 0.05                     # a quick look

With --log, finished experiments are kept and the same command carries on.
"""

import argparse
import json
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from scipy.stats import binomtest

import jaxbench as jb

Arms = tuple[jb.Arm, jb.Arm]


def _step_size() -> dict[str, Any]:
    return {"lr": jb.log(1e-3, 1e-2)}


def scaled(optimizer: Callable[..., Any]) -> Callable[[float], Arms]:
    """The optimizer against itself with its step size multiplied by a constant."""

    def placebo(lr: float, factor: float) -> Any:
        return optimizer(factor * lr)

    return lambda factor: (jb.Arm(optimizer), jb.Arm(placebo, _step_size() | {"factor": [factor]}))


def idle_knobs(optimizer: Callable[..., Any]) -> Callable[[float], Arms]:
    """The same, with two more knobs that do nothing, so the baseline must refine its grid."""

    def placebo(lr: float, factor: float, idle: float, spare: float) -> Any:
        return optimizer(factor * lr)

    idle = {"idle": [0.1, 0.2], "spare": jb.log(1.0, 3.0)}
    return lambda factor: (
        jb.Arm(optimizer),
        jb.Arm(placebo, _step_size() | {"factor": [factor]} | idle),
    )


def other_noise(factor: float) -> Arms:
    """Adam with random gradient scaling for each layer, against itself with other noise."""

    def noisy(stream: int) -> jb.Arm:
        def update(grads: Any, state: Any, params: Any, *, key: Any, **_: Any) -> Any:
            leaves, tree = jax.tree.flatten(grads)
            scales = 1 + jax.random.normal(jax.random.fold_in(key, stream), (len(leaves),))
            return jax.tree.unflatten(
                tree, [leaf * scales[k] for k, leaf in enumerate(leaves)]
            ), state

        noise = optax.GradientTransformationExtraArgs(optax.identity().init, update)  # type: ignore[arg-type]
        return jb.Arm(lambda lr: optax.chain(noise, optax.adam(lr)))

    return noisy(1), noisy(2)


def _ill_conditioned(rng: np.random.Generator) -> jb.Splits:
    x = rng.normal(size=(3, 200, 20)) * np.geomspace(1, 0.03, 20)
    y = x.sum(axis=-1) + 0.1 * rng.normal(size=(3, 200))
    return jb.Splits((x[0], y[0]), (x[1], y[1]), (x[2], y[2]))


LEAST_SQUARES = jb.Track(
    "least squares",
    _ill_conditioned,
    lambda outputs, targets: optax.squared_error(outputs, targets).mean(),
    model=(lambda key: jax.numpy.zeros((20, 1)), lambda weights, x: x @ weights),
    epochs=10,
    batch_size=50,
)
"""The hard case: little noise, and SGD improves with its step size right up to divergence."""


def momentum(lr: float) -> Any:
    """SGD with the customary momentum."""
    return optax.sgd(lr, momentum=0.9)


def scheduled_adam(lr: float, steps: int) -> Any:
    """Adam with warm-up and cosine decay, about 20% better than Adagrad or momentum here."""
    return optax.adam(optax.warmup_cosine_decay_schedule(0.0, lr, 10, steps))


PLACEBOS: dict[str, Callable[[float], Arms]] = {
    "Adam, scaled": scaled(optax.adam),
    "SGD, scaled": scaled(optax.sgd),
    "Adam, scaled, idle knobs": idle_knobs(optax.adam),
    "SGD, scaled, idle knobs": idle_knobs(optax.sgd),
    "noisy Adam, other noise": other_noise,
}
GAINS: dict[str, Callable[[float], Arms]] = {
    "real: scheduled Adam over Adagrad": lambda _: (jb.Arm(optax.adagrad), jb.Arm(scheduled_adam)),
    "real: scheduled Adam over momentum": lambda _: (jb.Arm(momentum), jb.Arm(scheduled_adam)),
    "real: Adam over SGD": lambda _: (jb.Arm(optax.sgd), jb.Arm(optax.adam)),
}
FAMILIES = PLACEBOS | GAINS


class Cell(NamedTuple):
    """One row of the table."""

    track: str
    family: str
    protocol: str
    seeds: int
    experiments: int


class Result(NamedTuple):
    """What one experiment concluded. `gain` is the idea's, as a share of the baseline's score."""

    significant: bool
    won: bool
    gain: float
    findings: list[str]
    blocked: bool


CELLS = [
    *(Cell("tabular", family, "retune", 8, 300) for family in FAMILIES),
    *(Cell("tabular", family, "retune", 32, 100) for family in PLACEBOS),
    *(Cell("tabular", family, "fixed", 8, 100) for family in PLACEBOS),
    *(Cell("tabular", family, "fixed", 32, 100) for family in list(PLACEBOS)[:2]),
    Cell("dynamics", "Adam, scaled", "retune", 8, 80),
    Cell(LEAST_SQUARES.name, "SGD, scaled", "retune", 8, 300),
]


def experiment(cell: Cell, number: int) -> Result:
    """Run the cell's experiment number `number`."""
    root = zlib.crc32(repr((*cell[:4], number)).encode())
    factor = float(10 ** np.random.default_rng(root).uniform(-1, 1))
    track = LEAST_SQUARES if cell.track == LEAST_SQUARES.name else cell.track
    setup = jb.Experiment(track, *FAMILIES[cell.family](factor))
    report = jb.run(setup, seeds=cell.seeds, seed=root, protocol=cell.protocol).to_dict()
    bench = report["bench_report"]
    test, baseline = bench["comparison"], bench["baseline"]["full"]["mean"]
    return Result(
        significant=test["verdict"] != "no significant difference",
        won=report["worked"],
        gain=-test["delta_mean"] / baseline if test["delta_mean"] is not None else float("nan"),
        findings=sorted({finding["code"] for finding in bench["findings"]}),
        blocked=not report["system_judged"],
    )


def row(cell: Cell, results: list[Result]) -> str:
    """The cell's line of the table, with a Clopper-Pearson interval."""
    count, hits = len(results), sum(result.significant for result in results)
    low, high = binomtest(hits, count).proportion_ci()
    cells = [
        *map(str, (*cell[:4], count)),
        f"{hits / count:.1%} ({low:.1%} to {high:.1%})",
        f"{np.mean([result.significant and not result.blocked for result in results]):.1%}",
        f"{np.mean([result.won for result in results]):.1%}",
        f"{np.nanmedian([result.gain for result in results]):+.1%}",
        f"{np.mean([bool(result.findings) for result in results]):.0%}",
        str(sum(result.blocked for result in results)),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    """Print the table in Markdown, a row at a time."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="share of the experiments to run")
    parser.add_argument("--only", default="", help="text that a row's track or family must contain")
    parser.add_argument("--log", type=Path, help="a JSON Lines file of finished experiments")
    options = parser.parse_args()
    done: dict[str, Any] = {}
    if options.log:
        options.log.parent.mkdir(parents=True, exist_ok=True)
        options.log.touch()
        done = dict(map(json.loads, options.log.read_text().splitlines()))
    columns = "track|family|protocol|seeds|experiments|significant (95% interval)|and not blocked"
    columns += "|helps|median gain|any finding|blocked"
    print(f"| {columns.replace('|', ' | ')} |\n" + "|---" * (columns.count("|") + 1) + "|")
    for cell in CELLS:
        if options.only not in f"{cell.track} {cell.family}":
            continue
        results = []
        for number in range(max(1, round(cell.experiments * options.scale))):
            key = json.dumps([*cell[:4], number])
            if key not in done:
                done[key] = experiment(cell, number)
                if options.log:
                    with options.log.open("a") as log:
                        print(json.dumps([key, done[key]]), file=log)
            results.append(Result(*done[key]))
        print(row(cell, results))
        sys.stdout.flush()


if __name__ == "__main__":
    main()

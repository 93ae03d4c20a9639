"""Pruning that scores one mask for each symmetry class, in place of every mask.

A net with six first-layer channels is trained, cut to three, and fine-tuned briefly. The baseline
scores all 20 masks on validation data. The idea scores only the lexicographically least mask of
each orbit of a permutation group; under S₆ that is a single mask.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxbench as jb

Word = tuple[int, ...]
"""A mask of zeros and ones, or a permutation."""

CHANNELS, KEPT, FINE_TUNING_STEPS = 6, 3, 24
MASKS = [mask for mask in itertools.product((0, 1), repeat=CHANNELS) if sum(mask) == KEPT]


class MaskedMLP(nn.Module):
    """A 6-64 MLP whose first layer is multiplied by a mask that is not trained."""

    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        mask = self.variable("pruning", "mask", jnp.ones, CHANNELS).value
        x = nn.relu(nn.Dense(CHANNELS)(x)) * mask[None]
        x = nn.relu(nn.Dense(64)(x))
        return nn.Dense(self.outputs)(x)


def masked_mlp_tiny(outputs: int) -> MaskedMLP:
    """The model of both arms, under the name that reports give it."""
    return MaskedMLP(outputs)


def cyclic(block: Sequence[int] = range(CHANNELS)) -> list[Word]:
    """The generator that rotates the channels of `block`."""
    moves = dict(zip(block, [*block[1:], block[0]], strict=True))
    return [tuple(moves.get(channel, channel) for channel in range(CHANNELS))]


def symmetric(block: Sequence[int] = range(CHANNELS)) -> list[Word]:
    """Generators of every permutation of `block`. Add two such lists for a product of groups."""
    return cyclic(block) + cyclic(block[:2])


def _permuted(word: Word, permutation: Word) -> Word:
    return tuple(word[position] for position in permutation)


def orbit(word: Word, generators: Iterable[Word]) -> set[Word]:
    """Everything that the generators can turn `word` into."""
    found, frontier = {word}, {word}
    while frontier := {_permuted(w, g) for w in frontier for g in generators} - found:
        found |= frontier
    return found


def canonical_masks(generators: Sequence[Word]) -> list[Word]:
    """The least mask of each orbit."""
    return sorted({min(orbit(mask, generators)) for mask in MASKS})


def prune(lr: float, masks: Sequence[Word]) -> jb.Learner:
    """Train with Adam, keep the best of `masks` on validation data, and fine-tune."""
    adam, candidates = jb.from_optax(optax.adam(lr)), np.array(masks, np.float32)

    def finish(problem: jb.Problem, state: Any) -> tuple[jb.Weights, dict[str, Any]]:
        dense, _ = adam.finish(problem, state)

        def masked(mask: jax.Array) -> jb.Weights:
            return dense._replace(state={"pruning": {"mask": mask}})

        def fine_tune(step: jax.Array, state: Any) -> Any:
            batch = problem.batch(problem.steps + step)
            return adam.step(problem, state, batch, batch.key)[0]

        losses = jax.lax.map(lambda mask: problem.validation_loss(masked(mask)), candidates)
        best = masked(jnp.asarray(candidates)[losses.argmin()])
        start = adam.init(problem, best, problem.batch(0).key)
        weights, _ = adam.finish(problem, jax.lax.fori_loop(0, FINE_TUNING_STEPS, fine_tune, start))
        return weights, {"mask_losses": losses}

    return adam._replace(finish=finish)


def math_check(
    canonical: Callable[..., list[Word]] = canonical_masks, network: Any = MaskedMLP
) -> jb.Check:
    """Count orbits by Burnside's lemma, and permute a real network together with its mask."""
    groups = [symmetric(), cyclic(), symmetric(range(3)) + symmetric(range(3, 6))]
    counts, expected = [len(canonical(generators)) for generators in groups], []
    for generators in groups:
        group = orbit(tuple(range(CHANNELS)), generators)
        expected.append(sum(_permuted(m, g) == m for m in MASKS for g in group) / len(group))
    rng = np.random.default_rng(0)
    x, a, bias, b, c = (rng.normal(size=s) for s in [(8, 4), (4, 6), (6,), (6, 64), (64, 1)])

    def outputs(order: np.ndarray) -> np.ndarray:
        layers = [(a[:, order], bias[order]), (b[order], np.zeros(64)), (c, np.zeros(1))]
        params = {f"Dense_{n}": {"kernel": k, "bias": v} for n, (k, v) in enumerate(layers)}
        return np.asarray(
            apply({"params": params, "pruning": {"mask": np.take(MASKS[0], order)}}, x)
        )

    apply = jax.jit(network(1).apply)
    with jax.default_matmul_precision("highest"):
        change = np.abs(outputs(np.array([4, 2, 0, 5, 1, 3])) - outputs(np.arange(CHANNELS))).max()
    claim = (
        "Orbit counts obey Burnside's lemma; permuting weights and mask together changes nothing."
    )
    return jb.Check(
        counts == expected and change < 1e-4, claim, {"orbits": counts, "change": change}
    )


def mechanism_check(idea: Mapping[str, np.ndarray], baseline: Mapping[str, np.ndarray]) -> jb.Check:
    """The baseline scores the whole of the one orbit, so its losses give the spread within it."""
    losses = baseline["mask_losses"]
    spread = np.median(np.ptp(losses, axis=1) / losses.mean(axis=1))
    observed = {
        "evaluations": [losses.shape[1], idea["mask_losses"].shape[1]],
        "median_relative_spread": spread,
    }
    return jb.Check(spread < 0.01, "Masks in one orbit score alike, to within 1%.", observed)


experiment = jb.Experiment(
    track="tabular",
    model=masked_mlp_tiny,
    baseline=jb.Arm(lambda lr: prune(lr, MASKS), name="all_masks"),
    idea=jb.Arm(lambda lr: prune(lr, canonical_masks(symmetric())), name="orbit_masks"),
    math_check=math_check,
    mechanism_check=mechanism_check,
)

import dataclasses

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxbench as jb
from jaxbench.spec import catalog, counters
from jaxbench.spec.seeds import Seed
from jaxbench.tracks import images, language
from jaxbench.tracks.track import draw_data

KEY = np.array([3, 4], np.uint32)
CONFIG = [{"learning_rate": 0.02, "weight_decay": 0.1}]


def examples(track, seed, part, rows):
    return track.draw.take(draw_data(track, Seed(0, seed)), part, np.asarray(rows))


@pytest.mark.parametrize("name", catalog.SIZED_TRACKS)
class TestContract:
    def test_an_example_depends_on_its_seed_part_and_position_alone(self, name):
        track = jb.Track.named(name)
        x, y = examples(track, 0, 0, range(40))
        again_x, again_y = examples(track, 0, 0, [39, 5])
        np.testing.assert_allclose(again_x, x[[39, 5]], atol=1e-5)
        np.testing.assert_array_equal(again_y, y[[39, 5]])
        others = [examples(track, *where, range(40))[0] for where in ((0, 1), (0, 2), (1, 0))]
        assert len({row.tobytes() for rows in (x, *others) for row in rows}) == 160

    def test_jax_makes_what_numpy_does(self, name):
        source = jb.Track.named(name).draw
        rows = np.arange(8, dtype=np.uint32)
        made = jax.jit(source.make)(source.pool, KEY, rows)
        for ours, theirs in zip(made, source.make(source.pool, KEY, rows), strict=True):
            assert ours.dtype == theirs.dtype
            np.testing.assert_allclose(ours, theirs, atol=1e-3)

    def test_a_larger_size_is_more_work(self, name):
        small, medium = (jb.Track.named(name, size) for size in ("small", "medium"))
        assert medium.name == f"{name}-medium"
        assert medium.outputs > small.outputs
        assert examples(medium, 0, 0, [0])[0].size > examples(small, 0, 0, [0])[0].size

    @pytest.mark.slow
    def test_the_standard_recipe_learns_and_is_far_from_the_ideal(self, name):
        track = jb.Track.named(name)
        score = jb.sweep(track, jb.standard(), CONFIG, seeds=1).test.item()
        sign = -1 if track.higher_is_better else 1
        best_reference = min(sign * value for value in track.reference_scores(seeds=1).values())
        assert sign * track.ideal + 0.03 < sign * score < best_reference - 0.3


@pytest.mark.parametrize(("name", "size"), [("tabular", "large"), ("language", "huge")])
def test_a_size_that_does_not_exist_is_refused(name, size):
    with pytest.raises(jb.InputError, match="size"):
        jb.Track.named(name, size)


def test_tokens_are_drawn_with_their_stated_chances():
    pool = language.effects(16, 4)
    tokens, topic = language.passages(pool, KEY, np.arange(40_000, dtype=np.uint32), 3)
    chances = special.softmax(language.logits(pool, tokens[:, 0], tokens[:, 1], topic), axis=1)
    counts = np.bincount(tokens[:, 2], minlength=16)
    expected = chances.sum(axis=0, dtype=float)
    assert stats.chisquare(counts, expected * counts.sum() / expected.sum()).pvalue > 0.001
    loss = -np.log(chances[np.arange(len(tokens)), tokens[:, 2]]).mean()
    assert loss == pytest.approx(language.entropy(pool), abs=0.06)


def test_rows_of_random_numbers_are_uniform_and_independent():
    levels = counters.uniform_by_row(KEY, np.arange(4000, dtype=np.uint32), 8)
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 0.001
    neighbours = np.hstack([levels[1:], levels[:-1]])
    assert abs(np.corrcoef(neighbours.T) - np.eye(16)).max() < 0.07


def test_augmenting_only_mirrors_and_moves_a_picture():
    picture = np.zeros((16, 16, 1), np.float32)
    picture[6, 4] = 1
    changed = images.flipped_and_shifted(KEY, np.tile(picture, (2000, 1, 1, 1)))
    assert (changed.sum(axis=(1, 2, 3)) == 1).all()
    places = {tuple(place) for place in np.argwhere(changed)[:, 1:3].tolist()}
    assert places == {(r, c) for r in range(4, 9) for c in [*range(2, 7), *range(9, 14)]}


@pytest.mark.slow
def test_language_never_trains_on_a_passage_twice():
    def init(problem, weights, key):
        return weights

    def step(problem, state, batch, key):
        return state, {"x": batch.x}

    learner = jb.Learner(init, step, lambda problem, state: (state, {}))
    track = jb.Track.named("language")
    few = dataclasses.replace(
        track.draw, draw=lambda *given: language.Draw.computed((64, 4, 4), *given)
    )
    short = dataclasses.replace(track, draw=few, epochs=3, model="transformer_tiny")
    seen = jb.sweep(short, jb.Arm(lambda: learner), [{}], seeds=1).probes["x"].reshape(-1, 32)
    assert len(np.unique(seen, axis=0)) == len(seen) == 192

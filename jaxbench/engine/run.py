"""One training run as pure parts: initialise, start, step, finish and score.

The first and the last depend on the model alone, so arms that share a model share their programs.
"""

import dataclasses
import functools
import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.engine import costs, identity, jaxprs, precision
from jaxbench.engine.feed import Feed
from jaxbench.engine.part import Arguments, Part, Tree, nbytes, shapes_of
from jaxbench.engine.problem import Bound, Setting
from jaxbench.models.base import Weights
from jaxbench.spec.budget import CURVE_POINTS
from jaxbench.spec.errors import InputError
from jaxbench.spec.seeds import Stream
from jaxbench.tracks.source import TEST, VALIDATION

_CALLS_OUT = re.compile("callback|ffi_call|debug_print")

INDEX = jax.ShapeDtypeStruct((), np.int32)


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A run's parts. All runs share the pool, and each has its own `(inputs, knobs, ...)`.

    Attributes:
        initialise: Gives the weights. Like `validate` and `test`, it has only the model's knobs.
        start: Also has those weights, and gives the state as its result.
        step: Also shares the step's number. It replaces the state, and gives probes.
        finish: Also has the state, and gives the weights to score and probes.
        validate: Also has the weights, and gives `Scores`.
        test: Likewise, with the track's extra metrics.
    """

    initialise: Part
    start: Part
    step: Part
    finish: Part
    validate: Part
    test: Part
    steps: int

    def _parts(self) -> list[Part]:
        return [self.initialise, self.start, self.step, self.finish, self.validate, self.test]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of what the run computes."""
        return identity.of_text(*(part.fingerprint for part in self._parts()))

    @functools.cached_property
    def parameters(self) -> int:
        """How many numbers are trained."""
        return sum(int(leaf.size) for leaf in jax.tree.leaves(self.finish.result[0].params))

    @functools.cached_property
    def optimizer_memory(self) -> float:
        """What training holds besides the weights, as a multiple of the parameters' bytes."""
        weights = self.finish.result[0]
        return max(0, nbytes(self.step.state) - nbytes(weights)) / max(1, nbytes(weights.params))

    @functools.cached_property
    def step_flops(self) -> int:
        """The arithmetic of one step."""
        return costs.flops(self.step.jaxpr)

    @functools.cached_property
    def step_bytes(self) -> int:
        """The memory traffic of one step."""
        return costs.written_bytes(self.step.jaxpr)

    @functools.cached_property
    def step_operations(self) -> int:
        """The operations of one step, before XLA fuses any."""
        return max(1, costs.operations(self.step.jaxpr))

    @functools.cached_property
    def pool_bytes(self) -> int:
        """What all runs share on a device."""
        return nbytes(self.start.takes.shared)

    @functools.cached_property
    def held_bytes(self) -> int:
        """What stays on the device from the first step to the last."""
        inputs = self.start.takes.per_run[0]
        weights = self.validate.takes.per_run[2]
        recorded = self.steps * nbytes(self.step.result) + nbytes(self.finish.result)
        recorded += CURVE_POINTS * nbytes(self.validate.result)
        test_rows = self.test.takes.per_run[0].draw.parts[VALIDATION]
        return nbytes((inputs, test_rows, weights, self.step.state)) + recorded

    @functools.cached_property
    def working_bytes(self) -> int:
        """About how much more a step, or scoring, takes at its peak."""

        def peak(part: Part) -> int:
            shared, *per_run = (len(jax.tree.leaves(tree)) for tree in part.takes)
            return costs.peak_bytes(part.jaxpr, [False] * shared + [True] * sum(per_run))

        return max(map(peak, (self.step, self.validate, self.test)))

    @functools.cached_property
    def vectorises(self) -> bool:
        """Whether `vmap` takes it. It refuses most calls to Python and to foreign code."""
        for part in self._parts():
            if any(_CALLS_OUT.search(eqn.primitive.name) for eqn in jaxprs.equations(part.jaxpr)):
                try:
                    batched = jax.vmap(part, (None, 0, 0))
                    jax.eval_shape(batched, part.takes.shared, *shapes_of(part.takes[1:], 2))
                except (NotImplementedError, ValueError):
                    return False
        return True

    @functools.cached_property
    def convolves(self) -> bool:
        """Whether a step has a convolution."""
        names = (eqn.primitive.name for eqn in jaxprs.equations(self.step.jaxpr))
        return "conv_general_dilated" in names

    @functools.cached_property
    def convolves_in_groups(self) -> bool:
        """Whether a step has a grouped convolution."""
        return any(map(jaxprs.is_grouped, jaxprs.equations(self.step.jaxpr)))


def _is_key(leaf: Tree) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _pack(state: Tree, like: Tree) -> list[jax.Array]:
    """`state` as plain arrays, which can be saved and have the same types at every step."""
    leaves = zip(jax.tree.leaves(state), jax.tree.leaves(like), strict=True)
    return [
        jax.random.key_data(leaf) if _is_key(shape) else jnp.asarray(leaf, shape.dtype)
        for leaf, shape in leaves
    ]


def _generator_of(shape: Tree) -> object:
    """The generator of keys of this type. JAX can only tell it from an array, so one is traced."""
    generators = []
    jax.eval_shape(lambda key: generators.append(jax.random.key_impl(key)), shape)
    return generators[0]


def _unpack(arrays: list[jax.Array], like: Tree) -> Tree:
    shapes, structure = jax.tree.flatten(like)
    return jax.tree.unflatten(
        structure,
        [
            jax.random.wrap_key_data(array, impl=_generator_of(shape)) if _is_key(shape) else array
            for array, shape in zip(arrays, shapes, strict=True)
        ],
    )


def _probes(role: str, result: Tree) -> tuple[Tree, dict[str, jax.Array]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError(f"A learner's {role} must return a pair whose second part is a dict.")
    return result[0], {str(name): jnp.asarray(value) for name, value in result[1].items()}


def _require_same_layout(before: Tree, after: Tree) -> None:
    if jax.tree.map(jnp.shape, before) != jax.tree.map(jnp.shape, after):
        raise InputError(
            "A step changed the structure or shapes of the training state. Make `init` return "
            "state with the same arrays that every step returns."
        )


def _avals(tree: Tree) -> list[tuple[np.dtype, bool]]:
    return [(leaf.dtype, getattr(leaf, "weak_type", False)) for leaf in jax.tree.leaves(tree)]


def _arguments(
    feed: Feed, names: tuple[str, ...], *more: Tree, part: int = VALIDATION
) -> Arguments:
    knobs = dict.fromkeys(names, jax.ShapeDtypeStruct((), np.float32))
    inputs = feed.shapes.holding_out(part)
    return Arguments(feed.shared_shapes, (inputs, knobs, *shapes_of(more)))


def trace_initialise(setting: Setting, feed: Feed) -> Part:
    """The part that makes a run's first weights."""

    def initialise(pool: Tree, per_run: Tree, _: Tree) -> tuple[Tree, Weights]:
        return (), Bound(setting, pool, *per_run).initial_weights()

    with precision.products_in("float32"):
        return Part.trace(initialise, _arguments(feed, setting.method.traced_by("model")))


def trace_scores(setting: Setting, feed: Feed, weights: Weights) -> tuple[Part, Part]:
    """The parts that score such weights on the validation and the test split."""

    def scoring(extras: bool, takes: Arguments) -> Part:
        def score(pool: Tree, per_run: Tree, _: Tree) -> tuple[Tree, Tree]:
            inputs, knobs, scored = per_run
            return (), Bound(setting, pool, inputs, knobs).score(scored, extras)

        return Part.trace(score, takes)

    names = setting.method.traced_by("model")
    validation, test = (_arguments(feed, names, weights, part=k) for k in (VALIDATION, TEST))
    validate = scoring(False, validation)
    alike = test.per_run[0] == validation.per_run[0]
    return validate, validate if alike and not setting.track.metrics else scoring(True, test)


def reads_inputs(setting: Setting, run: Run) -> bool:
    """Whether the outputs of the run's model depend on its inputs."""
    answers = []

    def look(pool: Tree, per_run: Tree, _: Tree) -> None:
        inputs, knobs, weights = per_run
        answers.append(Bound(setting, pool, inputs, knobs).reads_inputs(weights))

    jax.eval_shape(look, *run.validate.takes)
    return answers[0]


def trace_learner(setting: Setting, feed: Feed, weights: Weights) -> tuple[Part, Part, Part]:
    """The start, step and finish of a run from such weights. A user's fault shows here."""

    def begin(pool: Tree, per_run: Tree, _: Tree) -> tuple[Tree, Tree]:
        inputs, knobs, first_weights = per_run
        bound = Bound(setting, pool, inputs, knobs)
        learner, problem = bound.learner()
        return (), learner.init(problem, first_weights, bound.key(Stream.ALGORITHM, 2**31 - 2))

    def advance(shared: Tree, per_run: Tree, state: Tree) -> tuple[Tree, Tree]:
        pool, number = shared
        bound = Bound(setting, pool, *per_run)
        learner, problem = bound.learner()
        key = bound.key(Stream.ALGORITHM, number)
        batch = bound.batch(number, in_range=True)
        return _probes("step", learner.step(problem, state, batch, key))

    def start(pool: Tree, per_run: Tree, _: Tree) -> tuple[Tree, Tree]:
        return (), _pack(first(pool, per_run)[1], like)

    def step(shared: Tree, per_run: Tree, state: Tree) -> tuple[Tree, Tree]:
        state, probes = later(shared, per_run, _unpack(state, like))
        return _pack(state, like), probes

    def finish(pool: Tree, per_run: Tree, _: Tree) -> tuple[Tree, Tree]:
        inputs, knobs, state = per_run
        learner, problem = Bound(setting, pool, inputs, knobs).learner()
        final, probes = _probes("finish", learner.finish(problem, _unpack(state, like)))
        if not isinstance(final, Weights):
            raise InputError("A learner's finish must return (jb.Weights(params, state), probes).")
        return (), (final, probes)

    names = setting.method.traced
    pool, per_run, _ = _arguments(feed, names)
    with precision.products_in(setting.precision):
        first = Part.trace(begin, _arguments(feed, names, weights))
        later = Part.trace(advance, Arguments((pool, INDEX), per_run, first.result))
        _require_same_layout(first.result, later.state)
        like = shapes_of(later.state)
        if _avals(like) != _avals(first.result):  # The first step settled the state's types.
            later = Part.trace(advance, Arguments((pool, INDEX), per_run, like))
        started = Part.trace(start, first.takes)
        state = shapes_of(started.result)
        takes = Arguments((pool, INDEX), per_run, state)
        # Most states are plain arrays already. A large model's step is slow to trace again.
        if _avals(later.takes.state) == _avals(later.state) == _avals(state):
            stepping = Part("step", later.jaxpr, takes, state, later.result)
        else:
            stepping = Part.trace(step, takes)
        return started, stepping, Part.trace(finish, _arguments(feed, names, state))

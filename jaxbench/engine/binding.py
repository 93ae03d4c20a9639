"""An arm, a track and one seed's arrays, joined into a learner and its problem."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxbench.engine import jaxprs
from jaxbench.engine.cpu import rewrites
from jaxbench.engine.inputs import Inputs
from jaxbench.learners import optim
from jaxbench.learners.learner import Batch, Learner, Problem
from jaxbench.models import resolve
from jaxbench.models.base import Forward, Model, Weights
from jaxbench.spec import experiment, knobs
from jaxbench.spec.errors import InputError
from jaxbench.tracks.data import TRAIN, VALIDATION, Draw
from jaxbench.tracks.track import Track

_EVALUATION_ROWS = 1024


class Bound(NamedTuple):
    """One run's parts, inside a trace.

    Attributes:
        start: `() -> state`.
        step: `(state, step number) -> (state, probes)`.
        finish: `state -> (weights, probes)`.
        score: `(weights, part) -> (metric, loss)`, both NaN if any output is not finite.
    """

    start: Callable[[], Any]
    step: Callable[[Any, jax.Array], Any]
    finish: Callable[[Any], Any]
    score: Callable[[Weights, int], tuple[jax.Array, jax.Array]]


def _shaped(outputs: Any, targets: Any, track: Track, rows: int) -> jax.Array:
    """`outputs` in the shape that the loss expects. Broadcasting would give a wrong score."""
    each = targets.shape[1:]
    if jnp.issubdtype(targets.dtype, jnp.floating):
        each = each[:-1]
    expected = (rows, *each, track.outputs)
    shape = getattr(outputs, "shape", None)
    if track.outputs == 1 and shape in (expected, expected[:-1]) and targets.size == outputs.size:
        return jnp.reshape(outputs, targets.shape)
    if shape != expected:
        got = f"a {type(outputs).__name__}" if shape is None else f"shape {shape}"
        raise InputError(
            f"The model returns {got} for targets of shape {targets.shape}, but the track needs "
            f"{expected}. Give its last layer {track.outputs} output(s), or set Track(outputs=)."
        )
    return jnp.asarray(outputs)


def _scalar(role: str, value: Any) -> jax.Array:
    if jnp.shape(value) != ():
        raise InputError(f"The {role} has shape {jnp.shape(value)}. Reduce it to one number.")
    return jnp.asarray(value)


def _learner(made: Any) -> Learner:
    if isinstance(made, Learner):
        return made
    if not (hasattr(made, "init") and hasattr(made, "update")):
        raise InputError(
            f"The arm's function returned a {type(made).__name__}. "
            "Return an optax transform, such as optax.adam(lr), or a jb.Learner."
        )
    return optim.from_optax(made)


def _for_cpu(model: Model) -> Model:
    return Model(
        jaxprs.rewritten(model.init, rewrites.flat_random_bits),
        jaxprs.rewritten(model.apply, rewrites.convolve_by_matmul),
    )


def _problem(
    track: Track, draw: Draw, inputs: Inputs, model: Model, penalty: Callable[[Any, Any], Any]
) -> tuple[Problem, Callable[[Weights, int], tuple[jax.Array, jax.Array]]]:
    noise = _key(inputs.keys.model)
    steps = len(inputs.order)

    def batch(step: Any) -> Batch:
        x, y = draw.take(TRAIN, inputs.order[step % steps])
        return Batch(x, y, jax.random.fold_in(noise, step))

    def loss(params: Any, state: Any, batch: Batch) -> tuple[jax.Array, Forward]:
        forward = model.apply(Weights(params, state), batch.key, batch.x, True)
        outputs = _shaped(forward.outputs, batch.y, track, len(batch.x))
        value = _scalar("loss", track.loss(outputs, batch.y))
        return value + penalty(params, forward.activations), forward._replace(outputs=outputs)

    def evaluate(weights: Weights, x: jax.Array, y: Any) -> jax.Array:
        return _shaped(model.apply(weights, noise, x, False).outputs, y, track, len(x))

    def predict(weights: Weights, x: jax.Array) -> jax.Array:
        y = validation[1]
        return evaluate(weights, x, jax.ShapeDtypeStruct((len(x), *y.shape[1:]), y.dtype))

    def score(weights: Weights, part: int) -> tuple[jax.Array, jax.Array]:
        def block(index: Any) -> tuple[jax.Array, jax.Array]:
            x, y = draw.take(part, index)
            return evaluate(weights, x, y), y

        rows = draw.length(part)
        blocks = -(-rows // max(_EVALUATION_ROWS, track.batch_size))
        if blocks == 1:
            outputs, y = block(slice(None))
        else:
            index = jnp.arange(blocks * -(-rows // blocks)).reshape(blocks, -1) % rows
            stacked = jax.lax.map(block, index)
            outputs, y = (array.reshape(-1, *array.shape[2:])[:rows] for array in stacked)

        def measure(function: Callable[[Any, Any], Any]) -> jax.Array:
            if draw.sizes is None:
                value = _scalar("metric", function(outputs, y))
            else:
                each = jax.vmap(function)(outputs[:, None], y[:, None])
                value = jnp.mean(each, where=jnp.arange(rows) < draw.size(part))
            # A metric such as accuracy would make a finite score of NaN outputs.
            return jnp.where(jnp.isfinite(outputs).all(), value, jnp.nan).astype(jnp.float32)

        return measure(track.metric or track.loss), measure(track.loss)

    validation = draw.take(VALIDATION, slice(None))
    problem = Problem(loss, predict, batch, validation, lambda w: score(w, VALIDATION)[1], steps)
    return problem, score


def _key(data: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def bind(
    arm: experiment.Arm,
    values: Mapping[str, Any],
    track: Track,
    draw: Draw,
    inputs: Inputs,
    on_cpu: bool,
) -> Bound:
    """Call the arm's functions with the hyperparameters `values`."""
    receivers = {receiver.role: receiver for receiver in experiment.receivers(arm, track)}
    routed = knobs.route(list(receivers.values()), values)
    algorithm = _key(inputs.keys.algorithm)
    steps = len(inputs.order)
    example = draw.take(TRAIN, inputs.order[0])[0]

    def arguments(role: str, **offers: Any) -> dict[str, Any]:
        return receivers[role].arguments(routed[role], offers)

    def penalty(params: Any, activations: Any) -> Any:
        if arm.penalty is None:
            return 0.0
        given = arguments("penalty", activations=activations)
        return _scalar("penalty", arm.penalty(params, **given))

    # Step numbers fold into the algorithm's key, so its other uses take numbers past them.
    setup_key, start_key = (jax.random.fold_in(algorithm, 2**31 - k) for k in (1, 2))
    lengths = dict.fromkeys(experiment.STEP_NAMES, steps)
    learner = _learner(arm.optimizer(**arguments("optimizer", key=setup_key, **lengths)))
    sizes = arguments("model", inputs=example.shape[-1], outputs=track.outputs)
    model = resolve.build(experiment.model_of(arm, track), sizes)
    problem, score = _problem(track, draw, inputs, _for_cpu(model) if on_cpu else model, penalty)

    def start() -> Any:
        return learner.init(problem, model.init(_key(inputs.keys.init), example), start_key)

    def step(state: Any, number: jax.Array) -> Any:
        key = jax.random.fold_in(algorithm, number)
        return learner.step(problem, state, problem.batch(number), key)

    return Bound(start, step, functools.partial(learner.finish, problem), score)

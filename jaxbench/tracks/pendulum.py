"""`dynamics`: predict a pendulum's next state from a window of (angle, velocity, control).

    angle'' = −GRAVITY sin(angle) − DAMPING angle' + control − friction sign(angle')

With dry friction the law switches at zero velocity, where the pendulum sticks until the other
forces exceed the friction.
"""

import functools

import numpy as np

from jaxbench.spec import counters
from jaxbench.spec.counters import Array, namespace
from jaxbench.tracks import metrics
from jaxbench.tracks.source import Draw, Pool, Source
from jaxbench.tracks.track import Track

GRAVITY = 9.81
DAMPING = 0.3
DRY_FRICTION = 1.0
MAX_CONTROL = 2.0
INTERVAL = 0.4
WINDOW = 4
_SUBSTEPS = 8
_WINDOWS_EACH = 4
_TRAJECTORIES = (256, 64, 128)


def _runge_kutta(state: Array, torque: Array, dt: Array) -> Array:
    xp = namespace(state)
    dt = dt[None]

    def slope(s: Array) -> Array:
        return xp.stack([s[1], torque - GRAVITY * xp.sin(s[0]) - DAMPING * s[1]])

    k1 = slope(state)
    k2 = slope(state + dt / 2 * k1)
    k3 = slope(state + dt / 2 * k2)
    return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + dt * k3))


def _direction(state: Array, control: Array, friction: float) -> Array:
    """Which way each pendulum moves next; 0 if friction holds it."""
    xp = namespace(state)
    force = control - GRAVITY * xp.sin(state[0])
    return xp.where(state[1] != 0, xp.sign(state[1]), xp.sign(force) * (abs(force) > friction))


def _substep(friction: float, state: Array, control: Array) -> Array:
    xp = namespace(state)
    dt = xp.full_like(control, INTERVAL / _SUBSTEPS)
    if not friction:
        return _runge_kutta(state, control, dt)
    way = _direction(state, control, friction)
    ahead = _runge_kutta(state, control - friction * way, dt * abs(way))
    # Where the velocity changed sign, go only as far as the stop, and start afresh there.
    stops = ahead[1] * state[1] < 0
    until = dt * state[1] / xp.where(stops, state[1] - ahead[1], 1)
    rest = xp.stack([_runge_kutta(state, control - friction * way, until)[0], xp.zeros_like(dt)])
    way = _direction(rest, control, friction)
    restarted = _runge_kutta(rest, control - friction * way, (dt - until) * abs(way))
    return xp.where(stops[None], restarted, ahead)


def trajectory(state: Array, controls: Array, friction: float) -> Array:
    """`[time, 2, n]`: where the `[2, n]` states are after each `INTERVAL` of `controls`."""
    held = namespace(state).repeat(controls, _SUBSTEPS, axis=0)
    path = counters.iterate(functools.partial(_substep, friction), state, held)
    return path[_SUBSTEPS - 1 :: _SUBSTEPS]


def _draw(friction: float, pool: Pool, key: Array) -> Draw:
    xp = namespace(key)
    count = sum(_TRAJECTORIES)
    length = WINDOW + _WINDOWS_EACH - 1
    levels = 2 * counters.uniform(key, 2 + length, count) - 1
    start = 2 * levels[:2]
    controls = MAX_CONTROL * levels[2:]
    path = xp.concatenate([start[None], trajectory(start, controls, friction)]).transpose(2, 0, 1)
    inputs = xp.concatenate([path[:, :-1], controls.T[..., None]], axis=-1)
    x = xp.stack([inputs[:, t : t + WINDOW] for t in range(_WINDOWS_EACH)], axis=1)
    lengths = [count * _WINDOWS_EACH for count in _TRAJECTORIES]  # Trajectories stay whole.
    return Draw.cut(x.reshape(-1, WINDOW, 3), path[:, WINDOW:].reshape(-1, 2), lengths)


def _persistence(x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> np.ndarray:
    return test_x[:, -1, :2]


def _track(name: str, friction: float) -> Track:
    return Track(
        name,
        Source(functools.partial(_draw, friction)),
        metrics.squared_error,
        metric_name="MSE",
        model="rnn_small",
        outputs=2,
        epochs=30,
        batch_size=32,
        references={"persistence": _persistence},
    )


SMOOTH = _track("dynamics", 0.0)
FRICTION = _track("dynamics_friction", DRY_FRICTION)

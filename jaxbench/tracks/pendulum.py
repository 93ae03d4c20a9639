"""`dynamics`: predict a pendulum's next state from a window of (angle, velocity, control).

    angle'' = −GRAVITY sin(angle) − DAMPING angle' + control − friction sign(angle')

With dry friction the law switches at zero velocity, where the pendulum sticks until the other
forces exceed the friction.
"""

import functools

import numpy as np

from jaxbench.tracks import metrics
from jaxbench.tracks.data import Splits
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


def _runge_kutta(state: np.ndarray, torque: np.ndarray, dt: np.ndarray) -> np.ndarray:
    def slope(s: np.ndarray) -> np.ndarray:
        return np.array([s[1], torque - GRAVITY * np.sin(s[0]) - DAMPING * s[1]])

    k1 = slope(state)
    k2 = slope(state + dt / 2 * k1)
    k3 = slope(state + dt / 2 * k2)
    return np.asarray(state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + dt * k3)))


def _direction(state: np.ndarray, control: np.ndarray, friction: float) -> np.ndarray:
    """Which way each pendulum moves next; 0 if friction holds it."""
    force = control - GRAVITY * np.sin(state[0])
    return np.where(state[1] != 0, np.sign(state[1]), np.sign(force) * (abs(force) > friction))


def advance(state: np.ndarray, control: np.ndarray, friction: float) -> np.ndarray:
    """The `[2, n]` states one `INTERVAL` later, under constant controls."""
    dt = np.full_like(control, INTERVAL / _SUBSTEPS)
    for _ in range(_SUBSTEPS):
        if not friction:
            state = _runge_kutta(state, control, dt)
            continue
        way = _direction(state, control, friction)
        ahead = _runge_kutta(state, control - friction * way, dt * abs(way))
        # Where the velocity changed sign, go only as far as the stop, and start afresh there.
        stops = ahead[1] * state[1] < 0
        until = dt[stops] * state[1, stops] / (state[1, stops] - ahead[1, stops])
        rest = _runge_kutta(state[:, stops], (control - friction * way)[stops], until)
        rest[1] = 0
        way = _direction(rest, control[stops], friction)
        remaining = (dt[stops] - until) * abs(way)
        ahead[:, stops] = _runge_kutta(rest, control[stops] - friction * way, remaining)
        state = ahead
    return state


def _draw(friction: float, rng: np.random.Generator) -> Splits:
    count, length = sum(_TRAJECTORIES), WINDOW + _WINDOWS_EACH - 1
    controls = rng.uniform(-MAX_CONTROL, MAX_CONTROL, (length, count))
    states = [rng.uniform(-2, 2, (2, count))]
    for control in controls:
        states.append(advance(states[-1], control, friction))
    path = np.transpose(states, (2, 0, 1))
    inputs = np.concatenate([path[:, :-1], controls.T[..., None]], axis=-1)
    x = np.stack([inputs[:, t : t + WINDOW] for t in range(_WINDOWS_EACH)], axis=1)
    cuts = np.cumsum(_TRAJECTORIES[:-1]) * _WINDOWS_EACH  # Whole trajectories stay together.
    xs = np.split(x.reshape(-1, WINDOW, 3), cuts)
    train, validation, test = zip(xs, np.split(path[:, WINDOW:].reshape(-1, 2), cuts), strict=True)
    return Splits(train, validation, test)


def _persistence(x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> np.ndarray:
    return test_x[:, -1, :2]


def _track(name: str, friction: float) -> Track:
    return Track(
        name,
        functools.partial(_draw, friction),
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

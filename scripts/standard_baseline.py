"""Set the standard baseline against tuned Adam, plain and with a cosine, on each built-in track."""

import sys

import optax

import jaxbench as jb
from jaxbench.spec.catalog import TRACKS


def cosine_adam(lr: float, steps: int) -> optax.GradientTransformation:
    """Adam, with a step size that falls to zero."""
    return optax.adam(lambda count: lr * optax.cosine_decay_schedule(1.0, steps)(count))


def main() -> None:
    """Print each track's ranking. The tracks may be named as arguments."""
    arms = [jb.standard(), jb.Arm(optax.adam), jb.Arm(cosine_adam)]
    for track in sys.argv[1:] or TRACKS:
        for arm in jb.race(arms, track, seeds=8).to_dict()["ranking"]:
            print(track, arm["name"], f"{arm['mean']:.5g}", arm["practical_verdict"], flush=True)


if __name__ == "__main__":
    main()

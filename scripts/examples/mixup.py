"""Do mixup and label smoothing help on handwritten digits?"""

import jax
import optax

import jaxbench as jb


def mixup(key: jax.Array, x: jax.Array, y: jax.Array, outputs: int, alpha: float) -> tuple:
    share, y = jax.random.beta(key, alpha, alpha), jax.nn.one_hot(y, outputs)
    return share * x + (1 - share) * x[::-1], share * y + (1 - share) * y[::-1]


def smoothed(logits: jax.Array, y: jax.Array, smoothing: float) -> jax.Array:
    return optax.softmax_cross_entropy(logits, optax.smooth_labels(y, smoothing)).mean()


idea = jb.Arm(optax.adam, {"alpha": [0.2], "smoothing": [0.1]}, augment=mixup, loss=smoothed)
experiment = jb.Experiment("vision", jb.Arm(optax.adam), idea)

if __name__ == "__main__":
    print(jb.run(experiment))

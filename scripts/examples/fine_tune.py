"""Does starting from a pendulum without friction help on one with it?"""

import jax
import optax

import jaxbench as jb

pretrained = jb.sweep("dynamics", jb.Arm(optax.adam), [{"learning_rate": 0.01}], seeds=1).weights()


def from_pretrained(key: jax.Array, params: dict) -> jb.Weights:
    return pretrained


idea = jb.Arm(optax.adam, init=from_pretrained)
experiment = jb.Experiment("dynamics_friction", jb.Arm(optax.adam), idea, epochs=5)

if __name__ == "__main__":
    print(jb.run(experiment))

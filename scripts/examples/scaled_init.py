"""Does a readout that starts at 1 / width, not 1 / sqrt(width), help a wide MLP?"""

import jax
import optax

import jaxbench as jb


def small_readout(key: jax.Array, params: dict, width: int) -> dict:
    readout = params["Dense_2"]
    return params | {"Dense_2": readout | {"kernel": readout["kernel"] / width**0.5}}


space = {"width": [128]}  # It reaches both the model and `small_readout`.
experiment = jb.Experiment(
    "tabular", jb.Arm(optax.adam, space), jb.Arm(optax.adam, space, init=small_readout)
)

if __name__ == "__main__":
    print(jb.run(experiment))

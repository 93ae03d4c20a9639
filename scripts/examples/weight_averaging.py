"""Does a moving average of the weights score better than the last ones?"""

import optax

import jaxbench as jb

idea = jb.Arm(optax.adam, {"decay": jb.linear(0.8, 0.99)}, average="decay")
experiment = jb.Experiment("tabular", jb.Arm(optax.adam), idea)

if __name__ == "__main__":
    print(jb.run(experiment))

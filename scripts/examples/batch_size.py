"""Do five times as many steps, on batches a fifth the size, beat the track's batch of 50?"""

import optax

import jaxbench as jb

experiment = jb.Experiment("tabular", jb.Arm(optax.adam), jb.Arm(optax.adam, batch_size=10))

if __name__ == "__main__":
    print(jb.run(experiment))

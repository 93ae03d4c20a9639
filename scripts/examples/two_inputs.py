"""An Equinox model of a measurement and a site's number. Does Lion beat Adam on it?"""

import equinox as eqx
import jax
import numpy as np
import optax

import jaxbench as jb


class BySite(eqx.Module):
    sites: eqx.nn.Embedding
    mlp: eqx.nn.MLP

    def __init__(self, key: jax.Array) -> None:
        self.sites = eqx.nn.Embedding(5, 4, key=jax.random.fold_in(key, 0))
        self.mlp = eqx.nn.MLP(3 + 4, 1, width_size=32, depth=2, key=jax.random.fold_in(key, 1))

    def __call__(self, reading: jax.Array, site: jax.Array) -> jax.Array:
        return self.mlp(jax.numpy.concatenate([reading, self.sites(site)]))


reading, site = np.random.default_rng(0).normal(size=(600, 3)), np.arange(600) % 5
y = np.sin(reading[:, 0] + site) + reading[:, 1]
track = jb.Track.from_arrays({"reading": reading, "site": site}, y, model=BySite)
experiment = jb.Experiment(track, jb.Arm(optax.adam), jb.Arm(optax.lion))
if __name__ == "__main__":
    print(jb.run(experiment))

"""Does Muon beat AdamW? Both decay their step size along a cosine. Meant for `jaxbench suite`."""

import optax

import jaxbench as jb


def adamw(lr: float, steps: int) -> optax.GradientTransformation:
    return optax.adamw(optax.cosine_decay_schedule(lr, steps))


def muon(lr: float, steps: int) -> optax.GradientTransformation:
    return optax.contrib.muon(optax.cosine_decay_schedule(lr, steps))


experiment = jb.Experiment("tabular", jb.Arm(adamw), jb.Arm(muon))

if __name__ == "__main__":
    print(jb.suite(experiment, widths=[16, 32], epochs=[5, 15]))

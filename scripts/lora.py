"""Do LoRA's two matrices want two learning rates? Fine-tune distilgpt2 on Python's own manual.

    pip install '.[examples]'
    python scripts/lora.py                  # adapts the last block, and computes the rest once
    python scripts/lora.py --all-blocks     # for a GPU

The model is distilbert/distilgpt2 from the Hugging Face hub, and the text is what `help()` shows.
"""

import argparse
from collections.abc import Mapping
from pydoc_data.topics import topics
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import unflatten_dict
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import jaxbench as jb

MODEL = "distilbert/distilgpt2"
WIDTH, HEADS, BLOCKS, CONTEXT = 768, 12, 6, 32
PASSAGES, SPLITS = 512, (96, 16, 32)
"""The text is cut into this many passages, of which each seed draws its three splits."""


class Linear(nn.Module):
    """A dense layer, plus a low-rank adapter that starts at zero if `rank` is not."""

    features: int
    rank: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        zeros, inputs = nn.initializers.zeros, x.shape[-1]
        y = x @ self.param("weight", zeros, (inputs, self.features))
        y += self.param("bias", zeros, (self.features,))
        if self.rank:
            down = self.param("down", nn.initializers.lecun_normal(), (inputs, self.rank))
            y += x @ down @ self.param("up", zeros, (self.rank, self.features))
        return y


class Block(nn.Module):
    """One of GPT-2's blocks, with an adapter on each of its four dense layers."""

    rank: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        mixed = Linear(3 * WIDTH, self.rank, name="attn_c_attn")(nn.LayerNorm(1e-5, name="ln_1")(x))
        q, k, v = (part.reshape(*x.shape[:2], HEADS, -1) for part in jnp.split(mixed, 3, axis=-1))
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
        x += Linear(WIDTH, self.rank, name="attn_c_proj")(attended)
        hidden = Linear(4 * WIDTH, self.rank, name="mlp_c_fc")(nn.LayerNorm(1e-5, name="ln_2")(x))
        return x + Linear(WIDTH, self.rank, name="mlp_c_proj")(nn.gelu(hidden))


class Decoder(nn.Module):
    """GPT-2 from the input of block `first` to the logits of `outputs` tokens."""

    outputs: int
    first: int
    rank: int = 0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for number in range(self.first, BLOCKS):
            x = Block(self.rank, name=f"h_{number}")(x)
        head = self.param("head", nn.initializers.zeros, (self.outputs, WIDTH))
        return nn.LayerNorm(1e-5, name="ln_f")(x) @ head.T


def pretrained() -> dict[str, Any]:
    """The hub's weights, named as in the modules above. The embeddings are `wte` and `wpe`."""
    found = {}
    for name, array in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        *path, leaf = name.removeprefix("transformer.").split(".")
        path = [f"h_{path[1]}", "_".join(path[2:])] if path[0] == "h" else path
        if path[-1] != "attn":  # That is only the causal mask.
            found[*path, "scale" if path[-1].startswith("ln") and leaf == "weight" else leaf] = (
                array
            )
    return dict(unflatten_dict(found))


def hidden_states(weights: Mapping[str, Any], tokens: np.ndarray, first: int) -> np.ndarray:
    """The input of block `first`. No adapter lies before it, so it is computed once."""
    x, block = weights["wte"]["weight"][tokens], jax.jit(Block(rank=0).apply)
    x += weights["wpe"]["weight"][: tokens.shape[1]]
    for number in range(first):
        x = block({"params": weights[f"h_{number}"]}, x)
    return np.asarray(x)


def decoder_weights(weights: Mapping[str, Any], first: int, vocabulary: Any) -> dict[str, Any]:
    """The pretrained part of a `Decoder` that predicts these tokens."""
    names = [*(f"h_{number}" for number in range(first, BLOCKS)), "ln_f"]
    return {name: weights[name] for name in names} | {"head": weights["wte"]["weight"][vocabulary]}


def cross_entropy(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """In nats a token."""
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, tokens))


def one_rate(lr: float, steps: int) -> optax.GradientTransformation:
    """Adam, decaying to zero."""
    return optax.adam(optax.linear_schedule(lr, 0.0, steps))


def two_rates(lr: float, ratio: float, steps: int) -> optax.GradientTransformation:
    """The same, with the first matrix of each adapter at `ratio` times the second's rate."""

    def is_down(params: Any) -> Any:
        return jax.tree_util.tree_map_with_path(lambda path, _: path[-1].key == "down", params)

    return optax.chain(one_rate(lr, steps), optax.masked(optax.scale(ratio), is_down))


def experiment(first: int, passages: int = PASSAGES) -> jb.Experiment:
    """Only the tokens that the text uses are predicted, which spares most of the arithmetic."""
    weights, tokenizer = pretrained(), Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    tokens = np.array(tokenizer.encode(text).ids[: passages * (CONTEXT + 1)]).reshape(passages, -1)
    vocabulary, targets = np.unique(tokens[:, 1:], return_inverse=True)
    x, y = hidden_states(weights, tokens[:, :-1], first), targets.reshape(passages, -1)
    frozen = decoder_weights(weights, first, vocabulary)
    control = jax.jit(Decoder(len(vocabulary), first).apply)

    def draw(rng: np.random.Generator) -> jb.Splits:
        train, validation, test, _ = np.split(rng.permutation(passages), np.cumsum(SPLITS))
        return jb.Splits(*((x[rows], y[rows]) for rows in (train, validation, test)))  # type: ignore[arg-type]

    track = jb.Track(
        "Python's manual",
        draw,
        cross_entropy,
        metric_name="nats",
        model=Decoder(len(vocabulary), first, rank=4),
        outputs=len(vocabulary),
        epochs=1,
        batch_size=4,
        references={"no adapters": lambda _, __, test: control({"params": frozen}, test)},
    )
    both = {"lr": jb.log(1e-3, 1e-2), "ratio": jb.log(0.1, 1.0)}
    return jb.Experiment(
        track,
        jb.Arm(one_rate, frozen=frozen, name="one rate"),
        jb.Arm(two_rates, both, frozen=frozen, name="two rates"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--all-blocks", action="store_true", help="adapt every block")
    parser.add_argument("--out", default="runs/lora", metavar="DIR")
    options = parser.parse_args()
    print(jb.run(experiment(0 if options.all_blocks else BLOCKS - 1), out=options.out))

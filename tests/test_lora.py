"""The fine-tuning example, on the real pretrained model. It downloads 350 MB once."""

import importlib.util
import os
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxbench as jb

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(
        not (importlib.util.find_spec("transformers") or os.getenv("CI")),
        reason="It needs the extra [examples].",
    ),
]


@pytest.fixture(scope="module")
def lora():
    return runpy.run_path(str(Path(__file__).parents[1] / "scripts/lora.py"))


def test_the_logits_match_those_of_transformers(lora):
    import torch
    import transformers

    tokens, weights = np.random.default_rng(0).integers(50_257, size=(2, 12)), lora["pretrained"]()
    theirs = transformers.AutoModelForCausalLM.from_pretrained(lora["MODEL"])(torch.tensor(tokens))
    params = {"params": lora["decoder_weights"](weights, 4, slice(None))}
    ours = jax.jit(lora["Decoder"](50_257, 4).apply)(
        params, lora["hidden_states"](weights, tokens, 4)
    )
    np.testing.assert_allclose(ours, theirs.logits.detach(), rtol=0, atol=1e-3)


def test_both_arms_beat_the_model_with_no_adapters(lora):
    experiment = lora["experiment"](first=5, passages=144)
    control = experiment.track.reference_scores(seeds=1)["no adapters"]
    for arm, more in ((experiment.baseline, {}), (experiment.idea, {"ratio": 0.3})):
        grid = jb.sweep(experiment.track, arm, [{"lr": 0.01, **more}], seeds=1)
        assert grid.test.item() < control - 0.05

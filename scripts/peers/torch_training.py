"""Training in PyTorch: one run after another, or all at once under `torch.func.vmap`.

Like jaxbench, each run scores the validation split at every mark, and the test split at the end.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from peers.torch_models import build

Optimizer = Callable[[list[Tensor], Any], Callable[[], Any]]
"""From parameters and hyperparameters (floats, or a tensor of runs for each) to a step."""


def adam(params: list[Tensor], config: Any) -> Callable[[], Any]:
    """Fused Adam. All runs of a batch must share its learning rate."""
    return torch.optim.Adam(params, float(torch.as_tensor(config["lr"]).max()), fused=True).step


def _by_run(value: Any, like: Tensor) -> Any:
    return value.reshape(-1, *[1] * (like.ndim - 1)) if torch.is_tensor(value) else value


def sgd_with_decay(params: list[Tensor], config: Any) -> Callable[[], Any]:
    """The baseline of predictive_gain."""
    if not torch.is_tensor(config["lr"]):
        return torch.optim.SGD(params, **config, fused=True).step

    def step() -> None:
        for p in params:
            p -= _by_run(config["lr"], p) * (p.grad + _by_run(config["weight_decay"], p) * p)

    return step


def predictive_gain(params: list[Tensor], config: Any) -> Callable[[], Any]:
    """The idea, for a model whose parameters alternate between weights and biases."""
    lr, eta, lead = config["lr"], config["eta"], int(torch.is_tensor(config["lr"]))
    layers = list(zip(params[::2], params[1::2], strict=True))
    gains, previous = [lr] * len(layers), [torch.zeros(())] * len(layers)

    def step() -> None:
        for k, layer in enumerate(layers):
            g = torch.cat([p.grad.flatten(lead) for p in layer], -1)
            free = (gains[k] + eta * (g * previous[k]).mean(-1) + 0.15 * lr) / 1.15
            gains[k], previous[k] = free.clamp(lr / 10, lr * 10), g
            for p in layer:
                p.addcmul_(p.grad, _by_run(gains[k], p), value=-1)

    return step


def _loss(outputs: Tensor, y: Tensor) -> Tensor:
    if y.is_floating_point():
        return F.mse_loss(outputs, y)
    return F.cross_entropy(outputs.flatten(0, -2), y.flatten())


def _accuracy(outputs: Tensor, y: Tensor) -> Tensor:
    return (outputs.argmax(-1) == y).float().mean()


def tensors(track: str, data: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """The benchmark's arrays, with images channel-first and integers as indices."""
    held = {
        k: torch.from_numpy(v.astype(np.int64) if v.dtype.kind == "i" else v)
        for k, v in data.items()
    }
    return {
        k: v.movedim(-1, -3) if track == "vision" and k[0] == "x" else v for k, v in held.items()
    }


def _train(
    params: list[Tensor],
    step: Callable[[], Any],
    losses: Iterable[Tensor],
    score: Callable[[int], Tensor],
    marks: Sequence[int],
) -> Tensor:
    for number, loss in enumerate(losses, start=1):
        loss.backward()
        with torch.no_grad():
            step()
            if number in marks:
                score(1)
        for p in params:
            p.grad = None
    with torch.no_grad():
        return score(2)


def eager(
    track: str, data: Mapping[str, Tensor], optimizer: Optimizer, runs: Sequence[Any]
) -> list[float]:
    """The test score of each `(configuration, seed)`."""
    metric = _accuracy if track == "vision" else _loss

    def one(config: Any, seed: int) -> float:
        model, x, y = build(track, stock=True), data["x0"][seed], data["y0"][seed]
        params = list(model.parameters())
        test = _train(
            params,
            optimizer(params, config),
            (_loss(model(x[rows]), y[rows]) for rows in data["order"][seed]),
            lambda part: metric(model(data[f"x{part}"][seed]), data[f"y{part}"][seed]),
            data["marks"].tolist(),
        )
        return float(test * data["unit"][seed])

    return [one(*run) for run in runs]


def vmapped(
    track: str, data: Mapping[str, Tensor], optimizer: Optimizer, runs: Sequence[Any]
) -> list[float]:
    """The same, as one batch of models."""
    metric = _accuracy if track == "vision" else _loss
    models = [build(track, stock=False) for _ in runs]
    stacked, _ = torch.func.stack_module_state(models)
    seeds = torch.tensor([seed for _, seed in runs])
    config = {name: torch.tensor([run[0][name] for run in runs]) for name in runs[0][0]}
    own = {name: array[seeds] for name, array in data.items() if name != "marks"}

    def apply(function: Callable[..., Tensor], x: Tensor, y: Tensor) -> Tensor:
        def one(params: Any, x: Tensor, y: Tensor) -> Tensor:
            return function(torch.func.functional_call(models[0], params, (x,)), y)

        return torch.func.vmap(one)(stacked, x, y)

    params, each = list(stacked.values()), torch.arange(len(runs))[:, None]
    batches = ((own["x0"][each, rows], own["y0"][each, rows]) for rows in own["order"].unbind(1))
    test = _train(
        params,
        optimizer(params, config),
        (apply(_loss, *batch).sum() for batch in batches),
        lambda part: apply(metric, own[f"x{part}"], own[f"y{part}"]),
        data["marks"].tolist(),
    )
    return list((test * own["unit"]).tolist())

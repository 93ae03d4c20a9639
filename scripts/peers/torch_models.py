"""The built-in models in PyTorch. `stock` picks fused layers, which vmap cannot batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class GRU(nn.Module):
    """`rnn_small`."""

    def __init__(self, stock: bool) -> None:
        super().__init__()
        self.stock = stock
        if stock:
            self.gru = nn.GRU(3, 32, batch_first=True)
        else:
            self.driven, self.recurrent = nn.Linear(3, 96), nn.Linear(32, 96, bias=False)
        self.out = nn.Linear(32, 2)

    def forward(self, x: Tensor) -> Tensor:
        if self.stock:
            return self.out(self.gru(x)[1][0])
        hidden = x.new_zeros(x.shape[0], 32)
        for driven in self.driven(x).unbind(1):
            a, b = driven.chunk(3, -1), self.recurrent(hidden).chunk(3, -1)
            new = torch.tanh(a[2] + torch.sigmoid(a[0] + b[0]) * b[2])
            hidden = new + torch.sigmoid(a[1] + b[1]) * (hidden - new)
        return self.out(hidden)


class Transformer(nn.Module):
    """`transformer_tiny`."""

    def __init__(self, stock: bool) -> None:
        super().__init__()
        self.stock = stock
        self.embed = nn.Embedding(6, 32)
        self.positions = nn.Parameter(0.2 * torch.randn(16, 32))
        self.qkv = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 96, bias=False))
        self.merge = nn.Linear(32, 32)
        self.mlp = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))
        self.out = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 6))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens) + self.positions
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        if self.stock:
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            attended = (q @ k.mT / 4 + torch.full((16, 16), -1e30).triu(1)).softmax(-1) @ v
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return self.out(x + self.mlp(x))


def build(track: str, stock: bool) -> nn.Module:
    """The default model of `track`, initialised at flax's scale."""
    if track == "tabular":
        layers = [nn.Linear(10, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)]
        model = nn.Sequential(*layers, nn.Flatten(0))
    elif track == "vision":
        layers = [nn.Conv2d(1, 16, 3, 1, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 10))
    else:
        model = GRU(stock) if track == "dynamics" else Transformer(stock)
    for name, parameter in model.named_parameters():
        if "bias" in name:
            nn.init.zeros_(parameter)
        elif "weight" in name and parameter.ndim > 1:
            nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
    return model

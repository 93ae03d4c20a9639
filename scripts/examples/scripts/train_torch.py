"""Train a small PyTorch network to tell rings apart, and test its best checkpoint."""

import argparse

import torch
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opt", choices=["sgd", "adam"], default="sgd")
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    torch.set_num_threads(1)
    x = torch.randn(3000, 2)
    y = (2 * x.norm(dim=1)).long().clamp(max=3)
    train, val, test = torch.arange(len(x)).split(1000)
    model = nn.Sequential(nn.Linear(2, args.width), nn.ReLU(), nn.Linear(args.width, 4))
    optimizers = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}
    optimizer = optimizers[args.opt](model.parameters(), lr=args.lr)

    def loss_on(rows: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model(x[rows]), y[rows])

    best = float("inf")
    for epoch in range(1, args.epochs + 1):
        for batch in train[torch.randperm(len(train))].split(64):
            optimizer.zero_grad()
            loss_on(batch).backward()
            optimizer.step()
        with torch.no_grad():
            loss = loss_on(val).item()
        if loss < best:
            best = loss
            torch.save(model.state_dict(), "model.pt")
        print(f"epoch {epoch} | loss {loss:.4f} | val_loss {best:.4f}")

    model.load_state_dict(torch.load("model.pt"))
    with torch.no_grad():
        print(f"test_loss: {loss_on(test).item():.4f}")


if __name__ == "__main__":
    main()

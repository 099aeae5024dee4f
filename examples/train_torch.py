"""A plain PyTorch training loop that reports its progress, and goes on where it was after a restart."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from slicewise import job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--checkpoint", default="train_torch.pt")
    options = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    points = torch.randn(8192, 2)
    in_circle = (points.norm(dim=1) < 1).long()
    loader = DataLoader(TensorDataset(points, in_circle), batch_size=64, shuffle=True)
    model = nn.Sequential(nn.Linear(2, 256), nn.ReLU(), nn.Linear(256, 2)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    batches = job.loop(loader, options.checkpoint, epochs=options.epochs, model=model, optimizer=optimizer)
    for _epoch, (inputs, labels) in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()
        optimizer.step()

    right = model(points.to(device)).argmax(dim=1).cpu() == in_circle
    print(f"accuracy {right.float().mean():.3f}")


if __name__ == "__main__":
    main()

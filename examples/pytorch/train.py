"""Train a small convolutional network to count the spots in noisy images, on a GPU if there is one.

The images are generated, so nothing is downloaded.
"""

import argparse

import torch
from torch import nn

SIZE = 16
MOST_SPOTS = 4


def make_images(count, generator):
    """Images with 1 to MOST_SPOTS blurred spots, and each one's number of spots less one."""
    labels = torch.randint(MOST_SPOTS, (count,), generator=generator)
    rows, cols = 2 + (SIZE - 5) * torch.rand(2, count, MOST_SPOTS, 1, 1, generator=generator)
    axis = torch.arange(SIZE)
    spots = torch.exp(-((axis[:, None] - rows) ** 2 + (axis - cols) ** 2) / 2)
    shown = torch.arange(MOST_SPOTS) <= labels[:, None]
    images = (spots * shown[:, :, None, None]).sum(dim=1, keepdim=True)
    return images + 0.1 * torch.randn(images.shape, generator=generator), labels


def make_network(width):
    return nn.Sequential(
        nn.Conv2d(1, width, 3, padding=1),
        nn.BatchNorm2d(width),
        nn.ReLU(),
        nn.Conv2d(width, width, 3, stride=2, padding=1),
        nn.BatchNorm2d(width),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(width, MOST_SPOTS),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--width", type=int, default=16, help="channels in each convolution")
    parser.add_argument("--learning-rate", type=float, default=0.01)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    torch.set_num_threads(1)  # on tensors this small, more threads only spin
    generator = torch.Generator().manual_seed(0)
    train_x, train_y = (part.to(args.device) for part in make_images(2048, generator))
    test_x, test_y = (part.to(args.device) for part in make_images(512, generator))
    torch.manual_seed(args.seed)
    network = make_network(args.width).to(args.device)
    optimizer = torch.optim.Adam(network.parameters(), lr=args.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

    for epoch in range(1, args.epochs + 1):
        for batch in torch.randperm(len(train_x), device=args.device).split(64):
            loss = nn.functional.cross_entropy(network(train_x[batch]), train_y[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        print(f"epoch {epoch} on {args.device}, loss: {loss.item():.6f}")

    network.eval()
    with torch.no_grad():
        correct = network(test_x).argmax(dim=1) == test_y
    print(f"accuracy: {correct.float().mean().item():.4f}")


if __name__ == "__main__":
    main()

"""Train a small neural network on scikit-learn's 1,797 handwritten digits."""

import argparse
import warnings

from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--hidden", type=int, default=64, help="units in the hidden layer")
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(
        images / 16, labels, stratify=labels, random_state=0
    )
    network = MLPClassifier(
        hidden_layer_sizes=(args.hidden,),
        batch_size=128,
        learning_rate_init=args.learning_rate,
        max_iter=args.epochs,
        n_iter_no_change=args.epochs,  # train for every epoch that was asked for
        random_state=args.seed,
    )
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):  # on matrices this small, more BLAS threads only spin
        network.fit(train_x, train_y)
    print(f"loss: {network.loss_:.6f}")
    print(f"accuracy: {network.score(test_x, test_y):.4f}")


if __name__ == "__main__":
    main()

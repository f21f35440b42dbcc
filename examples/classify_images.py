"""Train a small convolutional network, and plot its loss.

python examples/classify_images.py                # On noisy stripes that it draws itself.
python examples/classify_images.py --data DIR     # On MNIST or CIFAR-10, whichever is there.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fuselet as fl
from fuselet import data, layers, nn, optim, random

CLASSES = 10


def stripes(count, seed, side=16):
    """Noisy gratings, whose class is their direction."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(CLASSES, size=count)
    angles = np.pi * labels.reshape(-1, 1, 1, 1) / CLASSES
    phases = generator.uniform(0, 2 * np.pi, angles.shape)
    rows, columns = np.mgrid[:side, :side]
    waves = np.sin(rows * np.sin(angles) + columns * np.cos(angles) + phases)
    return data.TensorDataset(np.float32(waves + generator.normal(size=waves.shape)), labels)


def datasets(root):
    """The training set and the test set."""
    if root is None:
        return stripes(4096, seed=0), stripes(512, seed=1)
    complaints = []
    for kind in data.MNISTDataset, data.CIFAR10Dataset:
        try:
            return kind(root), kind(root, train=False)
        except FileNotFoundError as error:
            complaints.append(str(error))
    raise SystemExit("\n".join([f"{root} holds neither MNIST nor CIFAR-10.", *complaints]))


def network(channels, key):
    widths, keys = [channels, 16, 32, 64], random.split(key, 4)

    def stage(n):
        conv = layers.Conv2d(widths[n], widths[n + 1], 3, padding=1, use_bias=False, key=keys[n])
        norm = layers.BatchNorm2d(widths[n + 1])
        return layers.Sequential([conv, norm, layers.MaxPool2d(2), layers.ReLU()])

    head = layers.Linear(4 * widths[-1], CLASSES, key=keys[3])
    return layers.Sequential(
        [stage(0), stage(1), stage(2), layers.AdaptiveAvgPool2d(2), layers.Flatten(), head]
    )


def train(model, batches, steps, learning_rate):
    """The trained model, its running statistics, and the loss at each step."""
    optimizer = optim.adamw(optim.cosine_decay_schedule(learning_rate, steps))

    def loss_of(model, state, images, labels):
        logits, state = model(images, state=state)
        return nn.cross_entropy(logits, labels), state

    @fl.jit
    def step(model, state, moments, batch):
        (loss, state), grads = fl.value_and_grad(loss_of, has_aux=True)(model, state, *batch)
        updates, moments = optimizer.update(grads, moments, model)
        return optim.apply_updates(model, updates), state, moments, loss

    state, moments, losses = layers.State(model), optimizer.init(model), []
    for number, batch in enumerate(itertools.islice(batches, steps), 1):
        model, state, moments, loss = step(model, state, moments, batch)
        losses.append(loss)  # Reading it now would make every step wait for the device.
        if number % max(steps // 10, 1) == 0:
            print(f"step {number:5}  loss {float(loss):.4f}")
    return model, state, [float(loss) for loss in losses]


@fl.jit
def count_right(model, state, images, labels):
    logits, _ = model.eval()(images, state=state)
    return nn.accuracy(logits, labels) * len(labels)


def plot(losses, path):
    figure = Figure(figsize=(6, 4), layout="tight")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses)
    axes.set(xlabel="step", ylabel="cross entropy", yscale="log", title="Training loss")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder with MNIST or CIFAR-10")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("loss.png"), help="where the plot goes")
    options = parser.parse_args()

    training, test = datasets(options.data)
    if options.steps < 1 or not 1 <= options.batch_size <= len(training):
        parser.error(f"--steps must be positive, and --batch-size from 1 to {len(training)}")
    model_key, order_key = random.split(random.key(options.seed))
    model = network(len(training[0][0]), model_key)
    print(f"{model.num_parameters():,} parameters, {len(training):,} training images")

    loader = data.DataLoader(training, options.batch_size, drop_last=True, key=order_key)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    model, state, losses = train(model, batches, options.steps, options.learning_rate)

    test_batches = data.DataLoader(test, 256, shuffle=False)
    right = sum(count_right(model, state, *batch) for batch in test_batches)
    print(f"test accuracy {float(right) / len(test):.1%}")
    plot(losses, options.plot)
    print(f"saved {options.plot}")


if __name__ == "__main__":
    main()

"""Runs an ordinary Keras `fit` on Fashion-MNIST twice, without ATROUS_JAX and with it, and prints both times.

`train` knows nothing of atrous."""

import argparse
import gzip
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def train(folder: Path, count: int, epochs: int) -> str:
    import keras
    from keras import layers

    def read(kind: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / f"train-{kind}-ubyte.gz").read_bytes()), "u1", -1, header_bytes)

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28, 1)[:count] / np.float32(255), read("labels-idx1", 8)
    keras.utils.set_random_seed(0)
    stack = [keras.Input((28, 28, 1))]
    for width, stride in [(32, 1), (32, 1), (64, 2), (64, 1), (128, 2)]:
        stack += [layers.Conv2D(width, 3, stride, "same", use_bias=False), layers.BatchNormalization(), layers.ReLU()]
    model = keras.Sequential(
        [*stack, layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.Dense(10, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    start = time.perf_counter()
    history = model.fit(images, labels[:count], batch_size=64, epochs=epochs).history
    return f"{history['loss'][-1]:8.4f}{history['accuracy'][-1]:10.1%}{time.perf_counter() - start:10.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="the folder of its .gz files"
    )
    parser.add_argument("--images", type=int, default=12800, help="use only so many")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--once", action="store_true", help="train once, in this process")
    args = parser.parse_args()
    if args.images < 1 or args.epochs < 1:
        parser.error("it needs at least one image and one epoch")
    if not args.data.is_dir():
        parser.error(f"{args.data} is no folder. Debian has the images in its package dataset-fashion-mnist.")
    os.environ["KERAS_BACKEND"] = "jax"
    if args.once:
        print(train(args.data, args.images, args.epochs), file=sys.stderr)
        return
    rows = []
    for value in "01":
        environment = os.environ | {"ATROUS_JAX": value}
        done = subprocess.run([sys.executable, *sys.argv, "--once"], env=environment, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        rows.append(f"ATROUS_JAX={value}{done.stderr.splitlines()[-1]}")
    print(f"{'loss':>20}{'accuracy':>10}{'fit':>12}", *rows, sep="\n")


if __name__ == "__main__":
    main()

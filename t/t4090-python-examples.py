#!/usr/bin/env python3
"""The examples learn, on the GPU if there is one, and the Python tools run."""

import importlib.util
import sys

from lib import support, tap


def need_installed(*names):
    for name in names:
        if not importlib.util.find_spec(name):
            raise tap.Missing(name, f"{name} is not installed")


def last_number(script, *args):
    tap.need("torch")
    command = [sys.executable, "-W", "error", tap.ROOT / script, *args]
    output = support.run(command, OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1").stdout
    tap.note(output.splitlines()[-1])
    return float(output.split()[-1])


@tap.test("the classifier learns its own data")
def _():
    assert last_number("examples/classify.py", "--epochs", 2) > 0.95


@tap.test("the classifier reaches 95% on held-out MNIST digits")
def _():
    images = next(support.corpus().glob("*/t10k-images-idx3-ubyte.gz"), None)
    if not images:
        raise tap.Missing("corpus", "STL_TEST_CORPUS has no MNIST images")
    labels = images.with_name("t10k-labels-idx1-ubyte.gz")
    assert last_number("examples/classify.py", images, labels) >= 0.95


@tap.test("an image folder trains to the accuracy that torchvision's DataLoader gives")
def _():
    need_installed("PIL", "torchvision")
    ours = last_number("examples/image_folder.py")
    theirs = last_number("examples/image_folder.py", "--dataloader")
    assert ours > 0.9 and abs(ours - theirs) < 0.05, (ours, theirs)


@tap.test("the GPT nears its tokens' entropy, and cannot see its targets")
def _():
    assert 0.6 < last_number("examples/gpt.py", "--context", 32, "--steps", 100) < 1.2


@tap.test("the fine-tuned transformer nears its tokens' entropy")
def _():
    need_installed("datasets", "transformers", "accelerate")
    assert 0.6 < last_number("examples/finetune.py") < 1.0


@tap.test("the graph network learns from its neighbours' features")
def _():
    assert last_number("examples/graph.py", "--nodes", 5000, "--steps", 40) > 0.9


@tap.test("word2vec finds its corpus's topics, which it does not know before training")
def _():
    assert last_number("examples/word2vec.py", "--steps", 0) < 0.2
    assert last_number("examples/word2vec.py", "--steps", 150) > 0.9


@tap.test("the DLRM learns its clicks, which it cannot without its 26 tables")
def _():
    assert last_number("examples/dlrm.py", "--rows", 1000, "--clicks", 40_000, "--steps", 80) > 0.8


@tap.test("the benchmark of a table's step runs")
def _():
    sizes = "--rows", 1000, "--ids", 64, "--lap-ids", 1, "--matrix", 8
    assert last_number("tools/table_step.py", *sizes) > 0


@tap.test("the benchmark of tables runs")
def _():
    sizes = "--rows", 1000, "--ids", 64, "--seconds", 0.01
    assert last_number("tools/table_crossover.py", *sizes) > 0


@tap.test("the benchmark of sequences runs, and its loaders agree")
def _():
    need_installed("datasets", "transformers")
    sizes = "--mib", 8, "--documents", 10_000, "--seconds", 0.05, "--batches", 8, "--workers", 1
    where = "--device", "cpu", "--folder", tap.path("")
    assert last_number("tools/sequences.py", *sizes, *where) > 0


@tap.test("the benchmark of next runs")
def _():
    assert last_number("tools/next_latency.py", "--calls", 400) > 0


tap.done()

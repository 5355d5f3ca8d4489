#!/usr/bin/env python3
"""The examples learn, on the GPU if there is one, and the Python tools run."""

import sys

from lib import support, tap


def last_number(script, *args):
    tap.need("torch")
    output = support.run([sys.executable, tap.ROOT / script, *args], OMP_NUM_THREADS="1").stdout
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


@tap.test("the GPT nears its tokens' entropy, and cannot see its targets")
def _():
    assert 0.6 < last_number("examples/gpt.py", "--context", 32, "--steps", 100) < 1.2


@tap.test("the graph network learns from its neighbours' features")
def _():
    assert last_number("examples/graph.py", "--nodes", 5000, "--steps", 40) > 0.9


@tap.test("word2vec finds its corpus's topics, which it does not know before training")
def _():
    assert last_number("examples/word2vec.py", "--steps", 0) < 0.2
    assert last_number("examples/word2vec.py", "--steps", 150) > 0.9


@tap.test("the benchmark of tables runs")
def _():
    sizes = "--rows", 1000, "--ids", 64, "--seconds", 0.01
    assert last_number("tools/table_crossover.py", *sizes) > 0


@tap.test("the benchmark of next runs")
def _():
    assert last_number("tools/next_latency.py", "--calls", 400) > 0


tap.done()

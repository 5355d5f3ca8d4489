"""Whole training jobs: one model and its data, fed in several ways."""

from ..results import Case
from . import autoencoder, dlrm, gpt, graph, resnet, weather

CASES = [
    Case("job-resnet", 100, resnet.run),
    Case("job-gpt", 50, gpt.run),
    Case("job-autoencoder", 70, autoencoder.run),
    Case("job-graph", 90, graph.run),
    Case("job-dlrm", 70, dlrm.run),
    Case("job-weather", 70, weather.run),
]

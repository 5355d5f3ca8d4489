"""Serves the bucket that the snippets of remote.md open, and points every S3 request at it."""

import os
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(sys.argv[1]).parents[1] / "tools"))
from remote_bench.server import Server

REPLACEMENTS = {"/scratch/cache": "cache"}

Path("my-bucket/train").mkdir(parents=True)
np.save("my-bucket/train/part-0.npy", np.zeros((1024, 8), "u2"))
os.environ.update(
    AWS_ENDPOINT_URL_S3=Server(Path.cwd()).start().url,
    AWS_ACCESS_KEY_ID="id",
    AWS_SECRET_ACCESS_KEY="secret",
    AWS_IGNORE_CONFIGURED_ENDPOINT_URLS="false",
    no_proxy="*",
)

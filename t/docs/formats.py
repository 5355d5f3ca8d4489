"""The files that the snippets of formats.md open."""

import gzip
import struct
from pathlib import Path

import numpy as np
from datasets import Dataset
from safetensors.numpy import save_file

save_file({"embeddings": np.zeros((8, 4), "f4")}, "data.safetensors")
idx = struct.pack(">4I", 0x803, 2, 28, 28) + bytes(2 * 28 * 28)
Path("t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx))

Path("corpus_text_document.bin").write_bytes(bytes(4))
Path("corpus_text_document.idx").write_bytes(
    b"MMIDIDX\0\0" + struct.pack("<QBQQiq2q", 1, 8, 1, 2, 2, 0, 0, 1)
)
Dataset.from_dict({"input_ids": [[1, 2], [3]]}).save_to_disk("tokenized/train")

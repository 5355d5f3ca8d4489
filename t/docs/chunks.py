"""The files that the snippets of chunks.md open."""

import zlib
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import zarr

for shard in range(2):
    with h5py.File(f"episodes-{shard}.h5", "w") as file:
        images = np.ones((100, 8, 8, 3), "u1")
        file.create_dataset("obs/image", data=images, chunks=(4, 8, 8, 3), compression="gzip")
with h5py.File("era5.nc", "w") as file:
    file.create_dataset("t2m", data=np.ones((6, 4, 4), "i2")).attrs["scale_factor"] = 0.5
zarr.create_array("scans.zarr", shape=(6, 4, 4), dtype="u2")
with h5py.File("atlas.h5ad", "w") as file:
    file.attrs["encoding-type"] = "anndata"
    file["X/data"], file["X/indices"], file["X/indptr"] = [1.5, 2.5], [0, 3], [0, 1, 2]
    file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": (2, 4)})

Path("clicks").mkdir()
columns = dict.fromkeys(["label", "site", "advert", "device"], (0, 1))
pyarrow.parquet.write_table(pa.table(columns | {"history": [[1, 2], [3]]}), "clicks/0.parquet")

for part, rows in enumerate([100, 100, 37]):
    np.savetxt(f"part-{part}.csv", np.ones((rows, 4)), delimiter=",")

chunk = zlib.compress(np.full((500, 64), 1.5, "<f4").view("u1").reshape(-1, 4).T.tobytes())
Path("features.chunks").write_bytes(bytes(4096) + 2 * chunk)

"""litdata and Mosaic, on the same rows in their own formats.

Both pay in Python for each item, so an item here is 256 rows, which they shuffle as a whole. That
is much faster for them than single rows, and a coarser shuffle than stloader's.
"""

import importlib.util
import itertools

import numpy as np

ITEM_ROWS = 256
CHUNK_BYTES = 16 << 20


def items_of(paths):
    for path in paths:
        rows = np.load(path)
        yield from np.split(rows, len(rows) // ITEM_ROWS)


class Litdata:
    SETTINGS = tuple(
        {"num_workers": workers, "max_pre_download": ahead}
        for workers, ahead in ((2, 16), (4, 16), (8, 8))
    )

    @staticmethod
    def is_installed():
        return importlib.util.find_spec("litdata")

    @staticmethod
    def write(items, folder, chunk_bytes=CHUNK_BYTES):
        from litdata.streaming import Cache

        folder.mkdir()
        cache = Cache(str(folder), chunk_bytes=chunk_bytes)
        for index, item in enumerate(items):
            cache[index] = item
        cache.done()
        cache.merge()

    @staticmethod
    def loader(address, cache, batch_rows, num_workers, max_pre_download):
        import litdata

        # litdata has no argument for this option of obstore's, which a server without TLS needs.
        litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
        dataset = litdata.StreamingDataset(
            address, cache, shuffle=True, drop_last=False, max_pre_download=max_pre_download
        )
        return litdata.StreamingDataLoader(
            dataset, batch_size=batch_rows // ITEM_ROWS, num_workers=num_workers
        )

    @staticmethod
    def ids_of(batch):
        return batch[:, :, 0].flatten().tolist()


class Mosaic:
    SETTINGS = tuple(
        {"num_workers": workers, "predownload": ahead}
        for workers, ahead in ((4, 256), (8, 64), (16, 64))
    )

    @staticmethod
    def is_installed():
        return importlib.util.find_spec("streaming")

    @staticmethod
    def write(items, folder, chunk_bytes=CHUNK_BYTES):
        from streaming import MDSWriter

        first = next(items)
        columns = {"rows": f"ndarray:{first.dtype}:{first.shape[0]},{first.shape[1]}"}
        with MDSWriter(out=str(folder), columns=columns, size_limit=chunk_bytes) as writer:
            for item in itertools.chain([first], items):
                writer.write({"rows": item})

    @staticmethod
    def loader(address, cache, batch_rows, num_workers, predownload):
        from streaming import StreamingDataset
        from torch.utils.data import DataLoader

        items = batch_rows // ITEM_ROWS
        dataset = StreamingDataset(
            remote=address, local=cache, shuffle=True, batch_size=items, predownload=predownload
        )
        # Forked workers would share the connection that fetched the index, and mix their answers.
        for stream in dataset.streams:
            stream._downloader.clean_up()
        return DataLoader(dataset, batch_size=items, num_workers=num_workers)

    @staticmethod
    def ids_of(batch):
        return batch["rows"][:, :, 0].flatten().tolist()


PEERS = {"litdata": Litdata, "mosaic": Mosaic}

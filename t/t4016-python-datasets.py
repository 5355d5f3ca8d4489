#!/usr/bin/env python3
"""Hugging Face's datasets, as folders and as objects, must read as that library reads them."""

import gc
import json
import os
import pickle
import shutil

from lib import servers, support, tap
from lib.arrow import same_values, token_lists
from lib.support import np, refused, same, stloader, warned

os.environ.update(HF_HOME=str(tap.path("home")), HF_HUB_OFFLINE="1")
datasets = tap.need_for_all(lambda: tap.need("datasets"))
datasets.disable_progress_bars()

ROWS = 2500  # more than two record batches
IN_MEMORY = datasets.Dataset.from_dict(
    {
        "ids": token_lists(ROWS),
        "label": [None if n == 7 else n for n in range(ROWS)],
        "meta": [{"n": n, "text": f"row {n}"} for n in range(ROWS)],
    }
)
FOLDER = tap.path("train")
IN_MEMORY.save_to_disk(FOLDER, num_shards=2)
ON_DISK = datasets.load_from_disk(FOLDER)


def check_ids(array, dataset, key="ids"):
    same_values(array, dataset[:][key], "int64", (None,))


def copies():
    """How many columns are held in memory."""
    gc.collect()
    links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return sum("stloader-dataset" in link for link in links)


@tap.test("a folder stands for the files that its state lists, and not for its cache files")
def _():
    ON_DISK.shuffle(seed=0).map(lambda _row: {"more": 1})
    assert list(FOLDER.glob("cache-*.arrow"))
    with warned():
        for source in FOLDER, f"{FOLDER}/", [FOLDER], tap.path("tra*"), FOLDER / "data-*.arrow":
            check_ids(stloader.open(source, key="ids"), ON_DISK)
    tap.equal(len(stloader.open([FOLDER, FOLDER], key="ids")), 2 * ROWS)
    tap.equal(len(stloader.open(FOLDER, key="ids", rows=[3, 4])), 7)
    with warned('"label" in'):
        tap.equal(list(stloader.open_all(FOLDER)), ["ids", "meta.n", "meta.text"])
    mapped = tap.path("mapped")
    IN_MEMORY.save_to_disk(mapped)
    datasets.load_from_disk(mapped).map(lambda _row: {"more": 1})
    with warned("cache-"):
        stloader.open(mapped / "*.arrow", key="ids")


@tap.test("folders that hold no one dataset are refused")
def _():
    datasets.DatasetDict(train=IN_MEMORY, test=IN_MEMORY).save_to_disk(tap.path("splits"))
    with refused(ValueError, "splits", "DatasetDict", '"train"'):
        stloader.open(tap.path("splits"), key="ids")
    tap.path("odd").mkdir()
    with refused(OSError, "odd", "is a directory"):
        stloader.open(tap.path("odd"))
    for files, words in ([], "no file"), ([{"filename": "../x.arrow"}], "own folder"):
        tap.path("odd/state.json").write_text(json.dumps({"_data_files": files}))
        with refused(ValueError, "odd", words):
            stloader.open(tap.path("odd"))


@tap.test("a folder on a server")
def _():
    servers.need_curl()
    check_ids(stloader.open_all(f"{servers.Server().url}/train/", ["ids"])["ids"], ON_DISK)


@tap.test("a folder in S3, with or without its slash")
def _():
    servers.need_curl()
    port, client = servers.start_seaweedfs()
    client.create_bucket(Bucket="data")
    for path in FOLDER.iterdir():
        client.put_object(Bucket="data", Key=f"train/{path.name}", Body=path.read_bytes())
    keys = {"key": servers.KEY, "secret": servers.SECRET}
    options = {**keys, "endpoint_url": f"http://127.0.0.1:{port}"}
    for address in "s3://data/train", "s3://data/train/":
        check_ids(stloader.open_all(address, fill=0, storage_options=options)["ids"], ON_DISK)


@tap.test("stloader-info describes a folder with the rows of all its files")
def _():
    text = support.run([tap.BUILD / "stloader-info", FOLDER]).stdout
    assert f'"ids": int64, shape ({ROWS}, None)' in text, text


def variants(dataset):
    yield dataset
    yield dataset.shuffle(seed=1)
    yield dataset.select([5, 5, 2400, 0])
    yield dataset.select(range(1200, 2400)).select(range(30, 900))
    yield dataset.select([])
    yield dataset.filter(lambda row: len(row["ids"]) > 4).shuffle(seed=2)
    yield dataset.train_test_split(0.1, seed=0)["test"]
    yield dataset.shard(3, 1, contiguous=True)
    yield dataset.map(lambda row: {"ids": row["ids"][::-1]}).shuffle(seed=3).flatten_indices()
    yield dataset.remove_columns("label").add_column("extra", list(range(ROWS)))
    yield dataset.rename_column("ids", "a").rename_column("label", "b").rename_column("a", "ids")
    yield datasets.concatenate_datasets([dataset.select(range(9)), dataset.shuffle(seed=4)])


@tap.test("a Dataset in files is read in place, in its own order")
def _():
    for dataset in variants(ON_DISK):
        array = stloader.open(dataset, key="ids")
        assert not copies() or not len(dataset)
        check_ids(array, dataset)
    swapped = ON_DISK.flatten().rename_columns({"meta.n": "ids", "ids": "tokens"})
    arrays = stloader.open_all(swapped, ["ids", "tokens"])
    tap.equal(copies(), 0)
    same(arrays["ids"].read(), np.arange(ROWS))
    check_ids(arrays["tokens"], swapped, "tokens")


@tap.test("a Dataset in memory, or partly so, is copied for as long as its array lives")
def _():
    for dataset in *variants(IN_MEMORY), datasets.concatenate_datasets([ON_DISK, IN_MEMORY]):
        check_ids(stloader.open(dataset, key="ids")[:], dataset)
    array = pickle.loads(pickle.dumps(stloader.open(IN_MEMORY, key="meta.text", rows=3)))
    same_values(array, ["row 0", "row 1", "row 2"], "uint8", (None,))
    tap.equal(copies(), 1)
    del array
    tap.equal(copies(), 0)


@tap.test("a Dataset whose files are gone")
def _():
    IN_MEMORY.save_to_disk(tap.path("gone"))
    dataset = datasets.load_from_disk(tap.path("gone"))
    shutil.rmtree(tap.path("gone"))
    check_ids(stloader.open(dataset, key="ids"), IN_MEMORY)


@tap.test("a null counts only if the dataset still has its row")
def _():
    for whole in ON_DISK, IN_MEMORY:
        with refused(ValueError, "row 7", '"label"'):
            stloader.open(whole, key="label")
        with refused(ValueError, "row 1", '"label" in the dataset'):
            stloader.open(whole.select([9, 7, 3]), key="label")
        for part in whole.filter(lambda row: row["label"] is not None), whole.select(range(8, 20)):
            same(stloader.open(part, key="label").read(), np.array(part[:]["label"]))
        tap.equal(stloader.open(whole, key="label", fill=-100)[6:9].read().tolist(), [6, -100, 8])


@tap.test("Array2D keeps its shape, and its integers beside a null")
def _():
    big = 2**53 + 1
    features = datasets.Features(
        fixed=datasets.Array2D((1, 1), "int64"), open=datasets.Array2D((None, 2), "float32")
    )
    frames = [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]]
    columns = {"fixed": [[[big]], None, [[3]]], "open": frames}
    datasets.Dataset.from_dict(columns, features).save_to_disk(tap.path("arrays"))
    with refused(ValueError, "row 1"):
        stloader.open(tap.path("arrays"), key="fixed")
    arrays = stloader.open_all(datasets.load_from_disk(tap.path("arrays")), fill=0)
    same(arrays["fixed"].read(), np.array([[[big]], [[0]], [[3]]]))
    same_values(arrays["open"], frames, "float32", (None, 2))


@tap.test("mistakes with a Dataset")
def _():
    with refused(ValueError, "the dataset", '"meta.n"'):
        stloader.open(ON_DISK.remove_columns("ids"), key="ids")
    with refused(ValueError, "the dataset", "`key`"):
        stloader.open(ON_DISK)
    check_ids(stloader.open(ON_DISK.select_columns("ids")), ON_DISK)
    with refused(TypeError, "DatasetDict", "train"):
        stloader.open(datasets.DatasetDict(train=ON_DISK))
    with refused(TypeError, "streaming"):
        stloader.open_all(ON_DISK.to_iterable_dataset())
    with refused(ValueError, "offset", "a dataset"):
        stloader.open(ON_DISK, key="ids", offset=0)
    with warned("transform"):
        stloader.open(ON_DISK.with_transform(lambda batch: batch), key="ids")


def noise_images():
    image = tap.need("PIL.Image")
    pixels = np.random.default_rng(0).integers(0, 256, (3, 4, 5, 3), np.uint8)
    return [image.fromarray(picture) for picture in pixels]


def check_images(array, dataset):
    expected = np.stack([np.asarray(row["image"]).transpose(2, 0, 1) for row in dataset])
    same(array.decode_image().read(), expected)


@tap.test("open_all finds an image column by its name, and does not miss its paths")
def _():
    dataset = datasets.Dataset.from_dict({"image": noise_images(), "label": [0, 1, 2]})
    dataset.save_to_disk(tap.path("images"))
    dataset.to_parquet(tap.path("images.parquet"))
    for source in dataset, tap.path("images"), tap.path("images.parquet"):
        with warned():
            arrays = pickle.loads(pickle.dumps(stloader.open_all(source)))
        check_images(arrays["image"], dataset)
        tap.equal(list(arrays), ["image.bytes", "label"])
        assert "image" in arrays
        assert arrays["image.bytes"] is arrays.get("image") is arrays.pop("image")
        assert "image" not in arrays


def image_files(name):
    folder = tap.path(name) / "train" / "cat"
    folder.mkdir(parents=True)
    for number, image in enumerate(noise_images()):
        image.save(folder / f"{number}.png")
    return tap.path(name)


@tap.test("a file that has only the paths of its images is refused, with a way that works")
def _():
    dataset = datasets.load_dataset("imagefolder", data_dir=str(image_files("loose")))["train"]
    parquet, arrow = str(tap.path("paths.parquet")), dataset.cache_files[0]["filename"]
    dataset.to_parquet(parquet)
    for path, way in (parquet, "from_parquet"), (arrow, "from_file"):
        for key in "image", "image.bytes":
            with refused(ValueError, os.path.basename(path), "only the paths", way):
                stloader.open(path, key=key)
        with warned("only the paths"):
            stloader.open_all(path)
        check_images(stloader.open(getattr(datasets.Dataset, way)(path), key="image"), dataset)
    column = [{"bytes": b"x", "path": "x.png"}, None]
    datasets.Dataset.from_dict({"image": column}).to_parquet(parquet)
    with refused(ValueError, "row 1", "`fill`"):
        stloader.open(parquet, key="image")


@tap.test("images in a zip file are refused, with a way that works")
def _():
    archive = shutil.make_archive(tap.path("packed"), "zip", image_files("unpacked"))
    dataset = datasets.load_dataset("imagefolder", data_files=archive)["train"]
    with refused(ValueError, "zip://train/cat/", "archive", "data_dir"):
        stloader.open(dataset, key="image")
    shutil.unpack_archive(archive, tap.path("copied"))
    unpacked = datasets.load_dataset("imagefolder", data_dir=str(tap.path("copied")))["train"]
    check_images(stloader.open(unpacked, key="image"), dataset)


tap.done()

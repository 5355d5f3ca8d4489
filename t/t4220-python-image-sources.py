#!/usr/bin/env python3
"""Lists of files, image folders, tar shards and Hugging Face's image columns."""

import gzip
import io
import os
import pickle
import resource
import shutil
import tarfile

from lib import servers, support, tap
from lib.images import by_pillow, encode, picture, written
from lib.support import loader_on, np, refused, same, stloader, test_on_devices, warned

RANDOM = np.random.default_rng(0)
CONTENTS = [RANDOM.bytes(length) for length in (5, 0, 3_000_000, 1, 0, 0, *range(500, 9000, 41))]
PATHS = written("files", CONTENTS)
PNGS = [encode(picture(seed, 8, 8), "PNG") for seed in range(4)]


def bytes_of(array):
    return [row.tobytes() for row in array.read()]


def make_tree(name, *files):
    root = tap.path(name)
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_bytes(os.fsencode(file))
    return root


@test_on_devices("files gives each file's bytes, under any order and budget, with few descriptors")
def _(device):
    files = stloader.files(PATHS)
    tap.equal((files.shape, files.lengths.tolist()), ((len(PATHS), None), [*map(len, CONTENTS)]))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    for options in {}, {"shuffle": True, "io": "pread"}, {"shuffle": "block", "memory": "24MiB"}:
        with loader_on(device, files, 7, with_index=True, **options) as loader:
            resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
            for (values, _, _), ids in loader:
                expected = b"".join(CONTENTS[row] for row in ids.tolist())
                tap.equal(support.to_host(values).tobytes(), expected)
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@tap.test("files takes a glob, a NumPy array of paths and remote files")
def _():
    tap.equal(bytes_of(stloader.files(tap.path("files/*.jpg"))), CONTENTS)
    tap.equal(bytes_of(stloader.files(np.array([str(path) for path in PATHS[:2]]))), CONTENTS[:2])
    servers.need_curl()
    url = servers.Server().url
    mixed = [f"{url}/files/0.jpg", f"{url}/files/1.jpg", PATHS[3]]
    tap.equal(bytes_of(stloader.files(mixed)), [CONTENTS[0], b"", CONTENTS[3]])


@tap.test("a glob says that ** goes down only one level, and what braces may hold")
def _():
    root = make_tree("deep", "0.jpg", "a/1.jpg", "a/b/2.jpg", "a/b/3.png", "{0}.jpg")
    with warned("** matches exactly one name"):
        tap.equal(bytes_of(stloader.files(root / "**/*.jpg")), [b"a/1.jpg"])
    with refused(FileNotFoundError, "** matches exactly one name"):
        stloader.files(root / "**/*.png")
    for pattern in "shard-{a..c}.tar", "a/*.{jpg,png}", "{1..}.jpg":
        with refused(FileNotFoundError, pattern, "braces"):
            stloader.open(root / pattern)
    with warned():
        tap.equal(bytes_of(stloader.files(root / "{0}.jpg")), [b"{0}.jpg"])


@tap.test("ranges in braces name what the shell's do, unless a file is really named so")
def _():
    names = [f"{a}/x{b}.jpg" for a in (9, 10) for b in (8, 9, 10, "08", "09", "008", "009", "010")]
    root = make_tree("ranges", *names, "{1..2}/a.jpg", "1/a.jpg", "2/a.jpg")
    for pattern in "{9..10}/x{8..10}.jpg", "9/x{08..10}.jpg", "10/x{8..010}.jpg", "9/x{9..9}.jpg":
        expected = support.run(["bash", "-c", f"echo {pattern}"]).stdout.encode().split()
        tap.equal(bytes_of(stloader.files(root / pattern)), expected)
    tap.equal(bytes_of(stloader.files(root / "*{0..1}*/x8.jpg")), [b"10/x8.jpg"])
    tap.equal(bytes_of(stloader.files(root / "{1..2}/*")), [b"{1..2}/a.jpg"])
    with refused(FileNotFoundError, "x11.jpg"):
        stloader.files(root / "9/x{10..11}.jpg")
    with refused(ValueError, "more than 1000000 paths"):
        stloader.files(root / "{0..999}/{0..1000}")


@tap.test("relative paths keep their meaning after a chdir, in a copy too")
def _():
    root = make_tree("relative", "a/1.jpg")
    os.chdir(root)
    arrays = stloader.files(["a/1.jpg"]), stloader.files("a/*"), stloader.image_folder(".").data
    os.chdir("/")
    for array in *arrays, *pickle.loads(pickle.dumps(arrays)):
        tap.equal(bytes_of(array), [b"a/1.jpg"])


@tap.test("a file that is missing, no file, or changed since its listing is named")
def _():
    with refused(FileNotFoundError, "nothing.jpg"):
        stloader.files([PATHS[0], tap.path("nothing.jpg")])
    with refused(ValueError, "files", "a directory"):
        stloader.files([tap.path("files")])
    with refused(ValueError, "empty"):
        stloader.files([])
    with refused(TypeError, "any order"):
        stloader.files(tap.path("files").iterdir())
    with refused(ValueError, "page cache"):
        list(loader_on("cpu", stloader.files(PATHS), 1, io="direct"))
    paths = written("changing", [b"one", b"two"])
    files = stloader.files(paths)
    paths[1].write_bytes(b"three")
    with refused(OSError, str(paths[1]), "had 3 bytes"):
        files.read()
    paths[1].unlink()
    with refused(FileNotFoundError, str(paths[1])):
        files.read()


@tap.test("a shared copy is not served once a file has changed")
def _():
    paths = written("shared", [b"old" * 100] * 3)
    with loader_on("cpu", stloader.files(paths).pad(3), 3, share=True) as first:
        tap.equal(next(iter(first)).tobytes(), b"old" * 3)
        assert "share one copy" in first.stats()["io_reason"]
        paths[1].write_bytes(b"new" * 100)
        with loader_on("cpu", stloader.files(paths).pad(3), 3, share=True) as second:
            tap.equal(next(iter(second)).tobytes(), b"oldnewold")


@tap.test("image_folder has torchvision's classes, order and labels")
def _():
    datasets = tap.need("torchvision.datasets")
    root = make_tree(
        "ordered",
        *("b/10.jpg", "b/9.JPEG", "b/z.png", "b/x-1/a.webp", "b/x/y/a.bmp", "b/x/b.jpg"),
        *("B/1.png", "é/1.png", "a b/1.tif", "a/1.jpg", "a/notes.txt", "a/dir.jpg/1.jpg"),
    )
    (root / "linked").symlink_to(root / "b" / "x")
    (root / "a" / "link.jpg").symlink_to(root / "B" / "1.png")
    theirs, ours = datasets.ImageFolder(root), stloader.image_folder(root)
    tap.equal((ours.classes, len(ours)), (theirs.classes, len(theirs)))
    tap.equal(ours.paths, [path for path, _ in theirs.samples])
    same(ours.labels.read(), np.array(theirs.targets))
    tap.equal(bytes_of(ours.data), [tap.Path(path).read_bytes() for path in ours.paths])


@tap.test("a folder of splits gets a warning, but a class named train does not")
def _():
    with warned("named like splits: open one of them"):
        stloader.image_folder(make_tree("splits", "train/cat/1.jpg", "val/cat/1.jpg"))
    with warned():
        stloader.image_folder(make_tree("vehicles", "train/1.jpg", "bus/1.jpg"))


@tap.test("by-products are no classes or rows, and `classes` gives a validation set its labels")
def _():
    junk = ".ipynb_checkpoints/1.jpg", "a/._1.jpg", "a/.thumbs/1.jpg", "__MACOSX/a/1.jpg"
    train = stloader.image_folder(make_tree("train", "a/1.jpg", "b/1.jpg", "c/1.jpg", *junk))
    tap.equal((train.classes, train.labels.read().tolist()), (["a", "b", "c"], [0, 1, 2]))
    root = make_tree("val", "b/1.jpg", "c/1.jpg")
    tap.equal(stloader.image_folder(root, train.classes).labels.read().tolist(), [1, 2])
    tap.equal(stloader.image_folder(root, ["c", "b"]).paths[0], str(root / "c/1.jpg"))
    copy = pickle.loads(pickle.dumps(train))
    tap.equal((copy.paths, bytes_of(copy.data)), (train.paths, bytes_of(train.data)))
    with refused(ValueError, '"c"', "`classes`"):
        stloader.image_folder(root, ["a", "b"])
    with refused(ValueError, "twice"):
        stloader.image_folder(root, ["b", "c", "b"])
    with refused(TypeError, "classes"):
        stloader.image_folder(root, {"b", "c"})
    with refused(TypeError, "folder.labels"):
        stloader.Loader(train, 1)


@tap.test("a folder that would lose images is refused or warned of")
def _():
    with refused(FileNotFoundError, "absent"):
        stloader.image_folder(tap.path("absent"))
    with refused(ValueError, "no folders", "`files`"):
        stloader.image_folder(tap.path("files"))
    with refused(ValueError, "no file named as an image"), warned():
        stloader.image_folder(make_tree("texts", "a/1.txt"))
    with warned("stray.jpg", "has no images"):
        stloader.image_folder(make_tree("strays", "stray.jpg", "a/1.jpg", "b/1.txt"))
    root = make_tree("links", "a/1.jpg")
    (root / "a" / "loop").symlink_to(root / "a")
    with refused(ValueError, "loop", "leads back"):
        stloader.image_folder(root)
    (root / "gone").symlink_to(root / "nowhere")
    with refused(FileNotFoundError, "gone"):
        stloader.image_folder(root)


@tap.test("a state moves to a copy of its folder in silence, and to other images with a warning")
def _():
    root = make_tree("here/set", "a/1.jpg", "a/22.jpg", "b/333.jpg")
    shutil.copytree(root, tap.path("there/set"))
    other = make_tree("other/set", "a/4444.jpg", "a/5.jpg", "b/6.jpg")
    loaders = [
        loader_on("cpu", stloader.image_folder(each).data, 1, shuffle=True)
        for each in (root, tap.path("there/set"), other)
    ]
    next(iter(loaders[0]))
    with warned():
        loaders[1].load_state_dict(loaders[0].state_dict())
    with warned("other"):
        loaders[2].load_state_dict(loaders[0].state_dict())


# ---- tar ----


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def tar_of(name, members, **options):
    """`members` has each name with its bytes."""
    with tarfile.open(tap.path(name), "w:gz" if name.endswith("gz") else "w", **options) as tar:
        for member, data in members:
            header = tarfile.TarInfo(member)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return tap.path(name)


def samples(first, count, folder=""):
    for row in range(first, first + count):
        stem = f"{folder}{row:03}"
        yield f"{stem}.JPG", CONTENTS[row]
        yield f"{stem}.cls", b"%d\n" % (row - 2)
        yield f"{stem}.fixed.npy", npy(np.full((2, 3), row, ">f4"))
        yield f"{stem}.tokens.npy", npy(np.arange(row % 5, dtype=np.int16))
        yield f"{stem}.scalar.npy", npy(np.float64(row))


def check_samples(source, count, **options):
    arrays = stloader.open_all(source, **options)
    tap.equal(list(arrays), ["jpg", "cls", "fixed.npy", "tokens.npy", "scalar.npy"])
    rows = np.arange(count)
    tap.equal(bytes_of(arrays["jpg"]), CONTENTS[:count])
    same(arrays["cls"].read(), rows - 2)
    same(
        arrays["fixed.npy"].read(), np.broadcast_to(rows[:, None, None], (count, 2, 3)).astype("f")
    )
    tap.equal(
        [row.tolist() for row in arrays["tokens.npy"].read()], [[*range(n % 5)] for n in rows]
    )
    same(arrays["scalar.npy"].read(), rows.astype(float))


@tap.test("a tar's samples are rows, in every dialect, with long names, gzip and shards")
def _():
    for dialect in tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT:
        for folder in "", "./v1.0/", "é" * 60 + "/":
            check_samples(tar_of("one.tar", samples(0, 9, folder), format=dialect), 9)
    check_samples(tar_of("one.tgz", samples(0, 9)), 9)
    shards = [
        tar_of(f"shard-{at}.tar", samples(at, count)) for at, count in [(0, 7), (7, 1), (8, 30)]
    ]
    check_samples(tap.path("shard-*.tar"), 38)
    check_samples(shards[0], 4, rows=4)
    tap.path("joined.tar").write_bytes(b"".join(shard.read_bytes() for shard in shards))
    check_samples(tap.path("joined.tar"), 38)
    servers.need_curl()
    check_samples(f"{servers.Server().url}/joined.tar", 38)


@tap.test("a tar inside gzip need not fit in memory")
def _():
    members = [(f"{row}.bin", bytes([row]) * (300_000 + row)) for row in range(200)]
    rows = stloader.open(tar_of("large.tgz", members))
    options = {"shuffle": "block", "shuffle_window": "4MiB", "memory": "40MiB", "with_index": True}
    with loader_on("cpu", rows, 2, **options) as loader:
        for batch, ids in loader:
            tap.equal(batch.values.tobytes(), b"".join(members[row][1] for row in ids))


@test_on_devices("images in tar shards keep their labels under each shuffle")
def _(device):
    for shard in range(3):
        members = [
            member
            for row in range(20)
            for member in [(f"{row}.png", PNGS[row % 4]), (f"{row}.cls", b"%d" % (row % 4))]
        ]
        tar_of(f"pictures-{shard}.tar", members)
    arrays = stloader.open_all(tap.path("pictures-*.tar"))
    expected = np.stack([by_pillow(file) for file in PNGS])
    fields = arrays["png"].decode_image(), arrays["cls"]
    for options in {"shuffle": True}, {"shuffle": "block", "block_bytes": 4000, "io": "pread"}:
        for images, labels in loader_on(device, fields, 9, **options):
            same(images, expected[labels.tolist()])


@tap.test("a tar's by-products are no rows, and a key may name several extensions")
def _():
    junk = [("._0.jpg", b"x"), ("README", b"x"), ("d/.DS_Store", b"x"), ("__MACOSX/0.jpg", b"x")]
    path = tar_of("mixed.tar", [*junk, ("0.jpg", b"a"), *junk, ("0.cls", b"4"), ("1.png", b"b")])
    tap.equal(bytes_of(stloader.open(path, key="jpg;png")), [b"a", b"b"])
    tap.equal(bytes_of(stloader.open(path, key="png", fill=0)), [b"", b"b"])
    tap.equal(stloader.open(path, key="cls", fill=-1).read().tolist(), [4, -1])
    with refused(ValueError, "sample 1", '"1"', '"jpg"', "`fill`"):
        stloader.open(path, key="jpg")
    with refused(ValueError, "sample 0", '"0"', '"png"'):
        stloader.open(path, key="png")
    with tarfile.open(path) as tar:
        offset = tar.getmember("1.png").offset_data
    with refused(ValueError, f'row 0 (at offset {offset} of "{path}")'):
        stloader.open(path, key="jpg;png").decode_image().center_crop(1)[1:].read()


@tap.test("a damaged tar is refused or warned of, with the cause")
def _():
    for members, key, words in [
        ([("0.cls", b"cat")], "cls", ["0.cls", '"cat"']),
        ([], "jpg", ["bad.tar", "without samples"]),
        ([("0.jpg", b""), ("1.jpg", b""), ("0.cls", b"1")], "cls", ["--sort=name; otherwise"]),
        ([("0.cls", b"1 2")], "cls", ["no whole number"]),
        ([("0.jpg", b""), ("0.jpg", b"")], "jpg", ["second member"]),
        ([("0.npy", npy(np.zeros(4))[:-1])], "npy", ["0.npy", "cut short"]),
        ([("0.npy", npy(np.zeros(4))), ("1.npy", npy(np.zeros(4, "f")))], "npy", ["1.npy"]),
        ([("0.npy", npy(np.zeros((2, 3)).T))], "npy", ["column-major"]),
        ([(f"0.{number}", b"") for number in range(300)], "0", ["more than 256 keys"]),
    ]:
        with refused(ValueError, *words):
            stloader.open(tar_of("bad.tar", members), key=key)
    for bad in ("0.cls", b"cat"), ("0.npy", b"text"):
        with warned(bad[0]):
            tap.equal(list(stloader.open_all(tar_of("bad.tar", [("0.jpg", b"a"), bad]))), ["jpg"])
    apart = tar_of("bad.tar", [("0.jpg", b"a"), ("1.jpg", b"b"), ("1.cls", b"1"), ("0.cls", b"0")])
    with refused(ValueError, "lie apart", "--sort=name"):
        stloader.open_all(apart, fill=0)
    whole = tar_of("bad.tar", [("0.jpg", b"a" * 600), ("1.jpg", b"b" * 600)]).read_bytes()
    path = tap.path("bad.tar")
    for data, words in [
        (whole[:2500], "cut short"),
        (whole[:1700], "cut short"),
        (gzip.compress(whole[:2500]), "cut short"),
        (whole[:1536] + b"x" + whole[1537:], "no tar header at offset 1536"),
    ]:
        path.write_bytes(data)
        with refused(ValueError, "bad.tar", words):
            stloader.open(path)
    for data, words in [
        (whole[:1536], ["may be cut short"]),
        (whole + b"x" * 600, ["behind its end"]),
        (whole[:1536].ljust(30 * 1024, b"\0"), ["only zeros from offset 1536"]),
        (whole.ljust(1 << 20, b"\0"), []),  # as tar -b 2048 writes it
    ]:
        path.write_bytes(data)
        with warned(*words):
            stloader.open(path)
    with tarfile.open(path, "w") as tar:
        link = tarfile.TarInfo("1.jpg")
        link.type, link.linkname = tarfile.LNKTYPE, "0.jpg"
        tar.addfile(tarfile.TarInfo("0.jpg"))
        tar.addfile(link)
    with warned("is a link"):
        stloader.open(path)


@tap.test("other programs' tar files are what tarfile reads")
def _():
    paths = [path for path in support.corpus().rglob("*") if path.suffix in {".tar", ".tgz"}]
    assert paths
    for path in paths:
        expected = {}
        with tarfile.open(path) as tar:
            for member in tar:
                name = os.path.basename(member.name)
                if member.isfile() and not name.startswith("."):
                    data = tar.extractfile(member).read()
                    key = name.partition(".")[2]
                    expected.setdefault(key, []).append(int(data) if key == "cls" else data)
        got = {
            key: array.read().tolist() if key == "cls" else bytes_of(array)
            for key, array in stloader.open_all(path).items()
        }
        tap.equal(got, expected)


@tap.test("a dataset's image column gives its files, whether it holds their bytes or their paths")
def _():
    os.environ.update(HF_HOME=str(tap.path("home")), HF_HUB_OFFLINE="1")
    datasets = tap.need("datasets")
    datasets.disable_progress_bars()
    paths = [str(path) for path in written("hub", PNGS)]
    embedded = [{"bytes": file, "path": None} for file in PNGS]
    for rows in paths, embedded, [embedded[0], paths[1], paths[2], embedded[3]]:
        rows = [{"bytes": None, "path": row} if isinstance(row, str) else row for row in rows]  # noqa: PLW2901
        dataset = datasets.Dataset.from_dict({"image": rows}).cast_column("image", datasets.Image())
        chosen = dataset.select([3, 1, 0])
        expected = np.stack([np.asarray(row["image"]).transpose(2, 0, 1) for row in chosen])
        same(stloader.open(chosen, key="image").decode_image().read(), expected)
    dataset.save_to_disk(tap.path("saved"))
    tap.equal(bytes_of(stloader.open(tap.path("saved"), key="image")), PNGS)


@tap.test("an image that a dataset lacks is named by its row, and may be filtered out")
def _():
    datasets = tap.need("datasets")
    first, second = (str(path) for path in written("lacking", PNGS[:2]))
    column = [second, None, first, str(tap.path("gone.png"))]
    dataset = datasets.Dataset.from_dict({"image": column}).cast_column("image", datasets.Image())
    kept = stloader.open(dataset.select([2, 0, 2]), key="image")
    tap.equal(bytes_of(kept), [PNGS[0], PNGS[1], PNGS[0]])
    with refused(ValueError, "row 2", "null"):
        stloader.open(dataset.select([2, 0, 1]), key="image")
    for rows, expected in ([2, 1, 0], [PNGS[0], b"", PNGS[1]]), ([1, 1], [b"", b""]):
        tap.equal(bytes_of(stloader.open(dataset.select(rows), key="image", fill=0)), expected)
    with refused(FileNotFoundError, "gone.png"):
        stloader.open(dataset.select([3, 0]), key="image")


tap.done()

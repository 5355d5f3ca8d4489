"""Builds the source package, and from it the manylinux wheel, in dist/.

`./run wheel` runs this with the Python of the environment that wheel-tools.yml describes.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.prefix)
LIBRARIES = TOOLS / "lib"
CC, CXX = (TOOLS / "bin" / f"x86_64-conda-linux-gnu-{name}" for name in ("gcc", "g++"))
PLATFORM = "manylinux_2_28_x86_64"

# Code for one GPU also runs on the later ones of its major version. PTX serves future GPUs.
GPUS = [f"-gencode arch=compute_{number},code=sm_{number}" for number in (75, 80, 90, 100, 120)]
GPUS.append("-gencode arch=compute_120,code=compute_120")

# The libraries that stloader loads when it first needs them, and that the wheel brings.
CODECS = [
    "libblosc.so.1",
    "libdeflate.so.0",
    "libjpeg.so.8",
    "liblz4.so.1",
    "libspng.so.0",
    "libwebp.so.7",
    "libzstd.so.1",
]


def run(*command: object, cwd: Path = ROOT, **variables: object) -> None:
    path = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | {k: str(v) for k, v in variables.items()}
    subprocess.run([*map(str, command)], cwd=cwd, env=environment, check=True)


def build_spng(work: Path) -> None:
    """Adds libspng to the tools, from the distribution's source package.

    conda-forge lacks it, and the distribution's own build needs too new a C library.
    """
    if (TOOLS / "share" / "libspng" / "LICENSE").exists():
        return
    query = ["apt-get", "indextargets", "--format", "deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)"]
    lines = subprocess.check_output([*query, "Created-By: Packages"], text=True).splitlines()
    (work / "sources.list").write_text("\n".join(dict.fromkeys(lines)))
    (work / "lists" / "partial").mkdir(parents=True)
    # These settings leave the machine's own lists of packages as they are.
    apt = ["apt-get", "-qq", f"-oDir::Etc::SourceList={work}/sources.list"]
    apt += ["-oDir::Etc::SourceParts=/dev/null", f"-oDir::State::Lists={work}/lists"]
    run(*apt, f"-oDir::Cache={work}", "update")
    run(*apt, f"-oDir::Cache={work}", "source", "libspng", cwd=work)
    (source,) = work.glob("libspng-*")
    flags = ["-O3", "-shared", "-fPIC", "-Wl,-soname,libspng.so.0", "-lz", "-lm"]
    library = LIBRARIES / "libspng.so.0"
    run(CC, source / "spng/spng.c", f"-I{TOOLS}/include", f"-L{LIBRARIES}", *flags, "-o", library)
    (TOOLS / "share" / "libspng").mkdir(exist_ok=True)
    shutil.copy(source / "LICENSE", TOOLS / "share" / "libspng")


def build_packages(work: Path) -> tuple[Path, Path]:
    """The source package, and a wheel that still needs the tools' libraries."""
    wrapper = work / "prefer_bundled.o"
    run(CC, "-O2", "-fPIC", "-c", ROOT / "build-aux/prefer_bundled.c", "-o", wrapper)
    search = f"-L{LIBRARIES} -Wl,-rpath,{LIBRARIES},-rpath-link,{LIBRARIES}"
    run(
        sys.executable, "-m", "build", "--no-isolation", "--outdir", work,
        CC=CC,
        CFLAGS="-O2",
        CPPFLAGS=f"-I{TOOLS}/include",
        LDFLAGS=f"{search} -Wl,--wrap=dlopen,{wrapper},-ldl",
        PKG_CONFIG_LIBDIR=LIBRARIES / "pkgconfig",
        NVCC=TOOLS / "bin" / "nvcc",
        NVCCFLAGS=" ".join([*GPUS, f"-ccbin {CXX}"]),
        STL_CONFIGURE_FLAGS="--with-cuda --with-curl --with-jpeg",
    )  # fmt: skip
    (sdist,), (wheel,) = work.glob("libstloader-*.tar.gz"), work.glob("*.whl")
    return sdist, wheel


def unpack(wheel: Path, folder: Path) -> Path:
    run(sys.executable, "-m", "wheel", "unpack", "--dest", folder, wheel)
    (tree,) = folder.iterdir()
    return tree


def pack(tree: Path) -> Path:
    run(sys.executable, "-m", "wheel", "pack", "--dest-dir", tree.parent, tree)
    (wheel,) = tree.parent.glob("*.whl")
    return wheel


def bundle_libraries(wheel: Path, work: Path) -> Path:
    """Has auditwheel copy the libraries in, under names that no other package uses.

    It sees only libraries that are linked. So each codec gets an empty library that links it, with
    the name that prefer_bundled.c asks for. dlsym finds the codec's functions through that.
    """
    tree = unpack(wheel, work / "plain")
    native = tree / "stloader" / "_native"
    for copy in native.glob("lib*"):  # setup.py's, which have their usual names
        if not copy.name.startswith("libstloader"):
            copy.unlink()
    for name in CODECS:
        flags = ["-shared", "-nostdlib", f"-Wl,--no-as-needed,-rpath,{LIBRARIES}", LIBRARIES / name]
        run(CC, *flags, "-o", native / f"stloader-{name}")
    options = ["--plat", PLATFORM, "--only-plat", "--wheel-dir", work / "repaired"]
    run("auditwheel", "repair", *options, pack(tree), LD_LIBRARY_PATH=LIBRARIES)
    (repaired,) = (work / "repaired").iterdir()
    return unpack(repaired, work / "bundled")


def add_licences(tree: Path) -> None:
    """Of each library that auditwheel brought in. It is an error if one has none."""
    sources = {"libspng": ("libspng", TOOLS / "share" / "libspng")}
    for record in (TOOLS / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        folder = Path(package["extracted_package_dir"], "info", "licenses")
        for file in map(Path, package["files"]):
            if file.parent == Path("lib") and ".so" in file.suffixes:
                sources[file.name.partition(".so")[0]] = package["name"], folder
    (information,) = tree.glob("*.dist-info")
    for library in (tree / "libstloader.libs").iterdir():
        name, folder = sources[library.name.rpartition("-")[0]]
        shutil.copytree(folder, information / "licenses" / name, dirs_exist_ok=True)


def main() -> None:
    dist = ROOT / "dist"
    dist.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="stloader-wheel-") as folder:
        work = Path(folder)
        build_spng(work)
        sdist, wheel = build_packages(work)
        tree = bundle_libraries(wheel, work)
        add_licences(tree)
        run("auditwheel", "show", shutil.copy(pack(tree), dist))
        shutil.copy(sdist, dist)


if __name__ == "__main__":
    main()

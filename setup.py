"""Builds the C library and its programs with autotools, and bundles them with the extension."""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist
from setuptools.errors import ExecError

# Programs, and the Debian packages that have them. configure names any missing library itself.
BUILD_TOOLS = {"make": "make", "pkg-config": "pkg-config"}
AUTOTOOLS = {"autoreconf": "autoconf", "automake": "automake", "libtoolize": "libtool"}

# The libraries that a machine may lack, and the Debian packages that have their licences.
BUNDLED = {"liburing": "liburing-dev", "libjansson": "libjansson-dev"}

NATIVE = "_native"  # the package's folder for the libraries and programs


def require(tools):
    missing = [package for program, package in tools.items() if not shutil.which(program)]
    if missing:
        raise ExecError(f"stloader cannot be built: install {', '.join(missing)}")


def run(*command, cwd, **environment):
    """Returns the output. A failure quotes its end, which is where the cause is named."""
    result = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise ExecError("\n".join([f"{command[0]} failed:", *result.stdout.splitlines()[-25:]]))
    return result.stdout


def generate_configure(folder):
    require(BUILD_TOOLS | AUTOTOOLS)
    run("autoreconf", "--install", "--force", cwd=folder)
    shutil.rmtree(Path(folder, "autom4te.cache"), ignore_errors=True)


class SourceDistribution(sdist):
    """Carries configure, so that installing from it needs no autotools."""

    def make_release_tree(self, base_dir, files):
        super().make_release_tree(base_dir, files)
        generate_configure(base_dir)


class BuildWithLibrary(build_ext):
    def run(self):
        compiler = os.environ.get("CC", "cc").split()[0]
        headers = Path(sysconfig.get_path("include"), "Python.h")
        require(BUILD_TOOLS | {compiler: "gcc"})
        if not headers.exists():
            raise ExecError(f"stloader cannot be built without {headers}: install python3-dev")
        native = Path(self.get_ext_fullpath("stloader._core")).parent / NATIVE
        with tempfile.TemporaryDirectory(prefix="stloader-") as folder:
            installed = self.build_library(Path(folder))
            self.library_dirs.append(str(installed / "lib"))
            super().run()
            bundle(installed, native)

    def copy_sources(self, source):
        """A copy leaves the checkout alone, and works even if that is configured in place."""
        if Path("PKG-INFO").exists() and Path("configure").exists():  # an sdist
            shutil.copytree(".", source, ignore=shutil.ignore_patterns("build-python", ".*"))
            return
        self.run_command("egg_info")
        for name in self.get_finalized_command("egg_info").filelist.files:
            if not os.path.isabs(name):
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(name, source / name)
        generate_configure(source)

    def build_library(self, folder):
        """Returns the prefix that it is installed under."""
        self.copy_sources(folder / "source")
        build = folder / "build"
        build.mkdir()
        # The dollar sign passes through make, and then a shell.
        flags = os.environ.get("LDFLAGS", "") + r" -Wl,-rpath,\$$ORIGIN"
        options = os.environ.get("STL_CONFIGURE_FLAGS", "").split()
        output = run(
            "/bin/sh", "../source/configure", "--prefix=/usr", "--libdir=/usr/lib",
            "--disable-dependency-tracking", *options, cwd=build, LDFLAGS=flags,
        )  # fmt: skip
        print(output.splitlines()[-1])  # whether there are GPU kernels
        # Unpacking may have changed the times by which make would regenerate these.
        current = [f"{tool}=:" for tool in ("ACLOCAL", "AUTOCONF", "AUTOHEADER", "AUTOMAKE")]
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        run("make", jobs, "install-strip", f"DESTDIR={folder}", *current, cwd=build)
        return folder / "usr"


def bundle(installed, native):
    shutil.rmtree(native, ignore_errors=True)
    shutil.copytree(installed / "bin", native)
    (library,) = (installed / "lib").glob("libstloader.so.?")
    shutil.copy(library, native)
    for name, path in re.findall(r"(\S+) => (/.*) \(0x", run("ldd", library, cwd=native)):
        stem = name.split(".")[0]
        if stem in BUNDLED:
            shutil.copy(path, native / name)
            licence = Path("/usr/share/doc", BUNDLED[stem], "copyright")
            if licence.exists():
                shutil.copy(licence, native / f"{stem}.copyright")


readme = Path("README.md")
setup(
    version=re.search(r"AC_INIT\(\[stloader\], \[(.+?)\]", Path("configure.ac").read_text())[1],
    long_description=readme.read_text(encoding="utf-8") if readme.exists() else "",
    long_description_content_type="text/markdown",
    ext_modules=[
        Extension(
            "stloader._core",
            sorted(map(str, Path("python/extension").glob("*.c"))),
            include_dirs=["include"],
            libraries=["stloader"],
            extra_compile_args=["-std=c11", "-fvisibility=hidden"],
            # RPATH, unlike RUNPATH, is searched before LD_LIBRARY_PATH: the bundled library wins.
            extra_link_args=[f"-Wl,--disable-new-dtags,-rpath,$ORIGIN/{NATIVE}"],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildWithLibrary, "sdist": SourceDistribution},
    options={
        "bdist_wheel": {"py_limited_api": "cp310"},
        "build": {"build_base": "build-python", "force": True},  # build/ is for autotools
    },
)

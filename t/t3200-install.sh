#!/bin/sh
# Installs into a temporary folder, then builds and runs the C example against that copy alone.
set -u

source_dir=$(cd "$(dirname "$0")/.." && pwd)
build_dir=${STL_BUILD_DIR:-$source_dir/build}

# The value that configure gave a variable.
configured() {
    sed -n "s/^$1 = *//p" "$build_dir/Makefile"
}

# A build that was copied from elsewhere cannot install.
if ! [ -f "$build_dir/Makefile" ] || ! [ -d "$(configured abs_top_builddir)" ] ||
    ! command -v make >/dev/null || ! command -v pkg-config >/dev/null; then
    echo "1..1"
    case ",${STL_TEST_REQUIRE:-}," in
    *,install,*) echo "not ok 1 - install is required, but there is no build to install" ;;
    *) echo "ok 1 # SKIP install: needs a configured build, make and pkg-config" ;;
    esac
    exit 0
fi

root=$(mktemp -d) || exit 1
trap 'rm -rf "$root"' EXIT
trap 'exit 1' HUP INT TERM
stage=$root/stage

count=0
check() {
    count=$((count + 1))
    if "$2" >"$root/log" 2>&1; then
        echo "ok $count - $1"
    else
        echo "not ok $count - $1"
        sed 's/^/# /' "$root/log"
    fi
}

staged_make() {
    MAKEFLAGS='' make -C "$build_dir" DESTDIR="$stage" "$1"
}

staged_pkg_config() {
    PKG_CONFIG_SYSROOT_DIR=$stage \
        PKG_CONFIG_PATH=$(dirname "$(find "$stage" -name stloader.pc)") pkg-config "$@" stloader
}

staged_run() {
    LD_LIBRARY_PATH=$(dirname "$(find "$stage" -name libstloader.so)") "$@"
}

installs() {
    staged_make install
}

builds() {
    # shellcheck disable=SC2046 # each of these is a list of words
    $(configured CC) $(configured CFLAGS) $(configured LDFLAGS) -std=c11 -Wall -Wextra -Werror \
        "$source_dir/examples/train.c" $(staged_pkg_config --cflags --libs) -lm -o "$root/train"
}

# Labels that did not stay with their features would leave the accuracy at one half.
learns() {
    staged_run "$root/train" >"$root/epochs" && cat "$root/epochs" &&
        awk '{ accuracy = $4 } END { exit !(NR == 5 && accuracy > 0.98) }' "$root/epochs"
}

bench_runs() {
    [ "$(staged_run "$(find "$stage" -name stloader-bench)" --version)" = \
        "stloader-bench $(staged_pkg_config --modversion)" ]
}

uninstalls() {
    staged_make uninstall && ! find "$stage" ! -type d | grep .
}

echo "1..5"
check "make install succeeds" installs
check "the example builds with pkg-config's flags" builds
check "the example learns" learns
check "the installed stloader-bench has the version that pkg-config gives" bench_runs
check "make uninstall leaves no file" uninstalls

#!/bin/sh
# stloader-info: its text, its JSON and its exit status.
set -u

build=${STL_BUILD_DIR:-$(dirname "$0")/../build}
info=$(cd "$build" && pwd)/stloader-info
folder=$(mktemp -d) || exit 1
trap 'rm -rf "$folder"' EXIT
cd "$folder" || exit 1
count=0
failures=0

# check NAME STATUS ARGUMENT...: compares standard output, then standard error, with the input.
check() {
    name=$1
    { cat && echo "status $2"; } >expected
    shift 2
    "$info" "$@" >output 2>errors </dev/null
    status=$?
    { cat output errors && echo "status $status"; } >got
    count=$((count + 1))
    if cmp -s expected got; then
        echo "ok $count - $name"
    else
        echo "not ok $count - $name"
        diff expected got | sed 's/^/# /'
        failures=$((failures + 1))
    fi
}

# npy DESCR FORTRAN SHAPE DATA
npy() {
    printf '\223NUMPY\001\000\166\000%-117s\n%s' \
        "{'descr': $1, 'fortran_order': $2, 'shape': $3, }" "$4"
}

npy "'<u2'" False '(3,)' abcdef >plain.npy
npy "'>i2'" True '(2, 2)' abcdefgh >turned.npy
npy "[('a', '|u1'), ('b\\n', '<u2')]" False '(2,)' abcdef >record.npy
npy "'|O'" False '(1,)' pickled >objects.npy
printf '\200\000\000\000\000\000\000\000%-128sabcdefgh' \
    '{"x\u001b":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]},"y":{"dtype":"F32","shape":[],"data_offsets":[4,8]}}' \
    >two.safetensors
printf '\000\000\010\001\000\000\000\003abc' | gzip >labels.gz
printf tokens >tokens.bin
printf 'version https://git-lfs.github.com/spec/v1\n' >pointer.npy
odd=$(printf 'a"\033\377\nb')
cp plain.npy "$odd"

check "each kind of tensor" 0 plain.npy turned.npy record.npy labels.gz two.safetensors <<'EOF'
"plain.npy": npy
  uint16, shape (3,), offset 128
    stloader.open("plain.npy")
"turned.npy": npy
  int16, shape (2, 2), offset 128, big-endian, column-major
    stloader.open("turned.npy")
    not read in place: it is decoded into memory first
"record.npy": npy
  record of 3 bytes, shape (2,), offset 128
    stloader.open("record.npy")
    then choose a member with [name]: "a", "b\n"
"labels.gz": idx
  uint8, shape (3,), offset 8, compressed
    stloader.open("labels.gz")
    not read in place: it is decoded into memory first
"two.safetensors": safetensors
  "x\u001b": bfloat16, shape (1, 2), offset 136
    stloader.open("two.safetensors", key="x\u001b")
  "y": float32, shape (), offset 140
    cannot be opened: "y" in "two.safetensors" is a 0-d scalar, which has no rows: save it with shape (1,)
EOF

check "a file with no header" 0 tokens.bin <<'EOF'
"tokens.bin": raw
  no known header, so it needs a dtype (and a row_shape, unless rows are single values), as in
    stloader.open("tokens.bin", dtype="uint16")
EOF

check "it goes on after bad files, and escapes names" 1 missing pointer.npy "$odd" <<'EOF'
"a\"\u001b\udcff\nb": npy
  uint16, shape (3,), offset 128
    stloader.open("a\"\u001b\udcff\nb")
stloader-info: cannot open "missing": No such file or directory
stloader-info: "pointer.npy" is a Git LFS pointer, not the data: fetch the data with `git lfs pull`
EOF

check "nothing to open is a failure" 1 objects.npy <<'EOF'
"objects.npy": npy
  unsupported, shape (1,), offset 128
    cannot be opened: "objects.npy" holds Python objects, which NumPy stores as a pickle: nothing is ever unpickled, so save a numeric array of one shape
stloader-info: nothing in "objects.npy" can be opened
EOF

check "JSON" 1 record.npy --json missing two.safetensors <<'EOF'
[
  {"path": "record.npy", "format": "npy", "tensors": [
    {"key": null, "dtype": "record", "shape": [2], "offset": 128, "item_bytes": 3, "big_endian": false, "column_major": false, "compressed": false, "decoded": false, "members": ["a", "b\n"], "open": "stloader.open(\"record.npy\")", "refusal": null}], "error": null},
  {"path": "missing", "format": null, "tensors": [], "error": "cannot open \"missing\": No such file or directory"},
  {"path": "two.safetensors", "format": "safetensors", "tensors": [
    {"key": "x\u001b", "dtype": "bfloat16", "shape": [1, 2], "offset": 136, "item_bytes": 2, "big_endian": false, "column_major": false, "compressed": false, "decoded": false, "members": [], "open": "stloader.open(\"two.safetensors\", key=\"x\\u001b\")", "refusal": null},
    {"key": "y", "dtype": "float32", "shape": [], "offset": 140, "item_bytes": 4, "big_endian": false, "column_major": false, "compressed": false, "decoded": false, "members": [], "open": null, "refusal": "\"y\" in \"two.safetensors\" is a 0-d scalar, which has no rows: save it with shape (1,)"}], "error": null}
]
stloader-info: cannot open "missing": No such file or directory
EOF

check "no file" 2 --json <<'EOF'
stloader-info: name at least one file
Usage: stloader-info [--json] FILE...
EOF

check "an abbreviated option" 2 plain.npy --js <<'EOF'
stloader-info: unknown option "--js"
Usage: stloader-info [--json] FILE...
EOF

check "an unknown option" 2 "--$odd" plain.npy <<'EOF'
stloader-info: unknown option "--a\"\u001b\udcff\nb"
Usage: stloader-info [--json] FILE...
EOF

for pair in '--help:^Usage: stloader-info' '--version:^stloader-info [0-9]*\.[0-9]*\.[0-9]*$'; do
    count=$((count + 1))
    if "$info" "${pair%%:*}" >output && grep -q "${pair#*:}" output; then
        echo "ok $count - ${pair%%:*}"
    else
        echo "not ok $count - ${pair%%:*}"
        failures=$((failures + 1))
    fi
done

echo "1..$count"
[ "$failures" -eq 0 ]

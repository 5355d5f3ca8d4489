#!/bin/sh
# Prints the C source that embeds the kernels: embed.sh [CUDA_RELEASE FAT_BINARY]
set -eu

echo '#include "device/driver.h"'
echo "const char stl_kernel_release[] = \"${1-}\";"
echo '_Alignas(16) const unsigned char stl_kernel_image[] = {'
if [ $# -gt 1 ]; then
    test -s "$2"
    od -An -v -tu1 "$2" | sed 's/[0-9][0-9]*/&,/g'
fi
echo '0};'

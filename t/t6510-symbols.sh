#!/bin/sh
# The shared library's name and symbols, as programs linked against the first release need them.
# A later release adds its functions under a new version; nothing here may change.
set -u
export LC_ALL=C

source_dir=$(cd "$(dirname "$0")/.." && pwd)
library=${STL_BUILD_DIR:-$source_dir/build}/.libs/libstloader.so.0

first_release="
    stl_array_astype stl_array_destroy stl_array_dtype stl_array_from_memory stl_array_item_bytes
    stl_array_member stl_array_member_name stl_array_normalize stl_array_open stl_array_open_shards
    stl_array_rank stl_array_reshape stl_array_row_bytes stl_array_rows stl_array_select
    stl_array_shape stl_array_shard stl_array_slice stl_array_view stl_array_windows stl_batch_data
    stl_batch_ids stl_batch_release stl_batch_rows stl_batch_use_stream stl_batch_wait
    stl_cuda_device_count stl_dtype_bytes stl_dtype_from_name stl_dtype_name stl_inspect stl_io_name
    stl_loader_batches stl_loader_begin_epoch stl_loader_create stl_loader_destroy
    stl_loader_get_stats stl_loader_load_state stl_loader_next stl_loader_save_state
    stl_loader_set_epoch stl_loader_start stl_loader_submit stl_loader_submit_end stl_loader_wait
    stl_parse_bytes stl_quote stl_table_create stl_table_destroy stl_table_fetch
    stl_table_from_array stl_table_gather stl_table_get_info stl_table_save stl_table_scatter
    stl_table_scatter_add stl_table_wait stl_version
"

if ! command -v readelf >/dev/null; then
    echo "1..1"
    case ",${STL_TEST_REQUIRE:-}," in
    *,binutils,*) echo "not ok 1 - binutils is required" ;;
    *) echo "ok 1 # SKIP binutils: needs readelf" ;;
    esac
    exit 0
fi

count=0
status=0
same() {
    count=$((count + 1))
    if [ "$1" = "$2" ]; then
        echo "ok $count - $3"
        return
    fi
    echo "not ok $count - $3"
    printf '%s\n%s\n' "$1" "$2" | sort | uniq -u | sed 's/^/# only on one side: /'
    status=1
}

exported=$(readelf --wide --dyn-syms "$library" |
    awk '$5 ~ /GLOBAL|WEAK/ && $7 ~ /^[0-9]+$/ { print $8 }' | sort)
pinned=$(for name in $first_release; do echo "$name@@STLOADER_0.1"; done | sort)
declared=$(grep -ho '\<stl_[a-z0-9_]*(' "$source_dir"/include/stloader/*.h | tr -d '(' | sort -u)

echo "1..3"
same "$(echo "$exported" | grep -v '@@STLOADER_0.2$')" "$pinned" "the first release's symbols"
same "$(echo "$exported" | sed 's/@.*//' | sort)" "$declared" "they are the header's functions"
same "$(readelf --dynamic "$library" | grep -o 'soname: .*')" "soname: [libstloader.so.0]" "the soname"
exit $status

/* An stl_remote: the settings, credentials and statistics that the requests for some remote files
 * share. Each file's object holds a reference to it. */
#ifndef STL_STORAGE_REMOTE_H
#define STL_STORAGE_REMOTE_H

#include "storage/process_lock.h"
#include "storage/response.h"
#include "storage/signature.h"
#include "storage/url.h"

#define STL_MOST_CONNECTIONS 128

/* A request waits about 30 ms for its first byte, and a connection then brings about 50 MB/s. So
 * one request costs as much time as this many bytes. */
#define STL_REMOTE_REQUEST_BYTES 1500000

struct stl_disk_cache;

struct stl_remote {
    atomic_uint references;

    /* Constant. The strings are owned, and may be NULL. */
    char *endpoint_url;
    char *s3_ca_bundle;
    char *https_ca_bundle;
    bool anonymous;
    bool bucket_in_host;
    bool requester_pays;
    uint32_t connections;
    uint32_t max_attempts;
    uint64_t timeout_ns;
    stl_credentials_callback get_credentials;
    void *credentials_context;
    struct stl_disk_cache *cache; /* NULL without `cache_dir` */

    /* These belong to fetch.c. */
    _Atomic uint64_t usual_ns_per_mib; /* a running mean over finished requests; 0 at first */
    atomic_uint races;                 /* reads that have two requests running */

    struct stl_process_lock lock; /* guards the rest */
    char region[STL_REGION_BYTES];
    struct stl_s3_keys keys;   /* the id is "" if there are none */
    uint64_t keys_obtained_ns; /* when the callback last ran */
    uint64_t keys_expire_ns;   /* when to ask it again */
};

stl_remote *stl_remote_retain(stl_remote *remote);

/* Copies the current credentials, after asking the callback if they have expired. Fails if there
 * are none. `address` is the file that they are needed for. */
int stl_remote_get_keys(stl_remote *remote, const char *address, struct stl_s3_keys *keys,
                        stl_error *err);

/* Notes that the server refused a request that was signed at `signed_ns`, so that the callback is
 * asked for new credentials unless it has been since. */
void stl_remote_expire_keys(stl_remote *remote, uint64_t signed_ns);

/* The region starts as the configured one, and follows what S3 says of the bucket. */
void stl_remote_get_region(stl_remote *remote, char region[STL_REGION_BYTES]);
void stl_remote_set_region(stl_remote *remote, const char region[STL_REGION_BYTES]);

#endif

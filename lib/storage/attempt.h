/* An attempt is one HTTP request on behalf of a fetch. It asks for the bytes that the fetch still
 * lacks, checks the answer, and stores what comes. fetch.c decides when attempts start. */
#ifndef STL_STORAGE_ATTEMPT_H
#define STL_STORAGE_ATTEMPT_H

#include "storage/fetch.h"
#include "storage/http.h"

struct stl_attempt {
    struct stl_http_request request; /* first, so that a pointer to it points to the attempt */
    struct stl_fetch *fetch;
    char region[STL_REGION_BYTES]; /* the one that it was signed for */
    uint64_t started_ns;
    uint64_t first_wanted; /* the offset in the file that it asked for */
    bool head_checked;
    uint64_t position; /* the offset in the file of the body's next byte */
    uint64_t body_end; /* the offset at which the body claims to end */
    stl_error fatal;   /* set if the answer shows that the fetch cannot succeed */
    size_t error_body_bytes;
    char error_body[1024]; /* the start of the body of an error status */
};

/* The caller stops attempt->request later, on failure too. */
int stl_attempt_start(struct stl_attempt *attempt, struct stl_fetch *fetch,
                      struct stl_http_session *session, const char *region, stl_error *err);

enum stl_attempt_result {
    STL_ATTEMPT_RUNNING,
    STL_ATTEMPT_SUCCEEDED,   /* the fetch has all its bytes */
    STL_ATTEMPT_RETRY,       /* it failed in a way that may pass */
    STL_ATTEMPT_UNREACHABLE, /* the same, and no connection was made */
    STL_ATTEMPT_MOVED,       /* the bucket is in attempt->region, which has changed */
    STL_ATTEMPT_FATAL
};

/* Says how the attempt stands. If it has failed, `failure` names the file and the cause. */
enum stl_attempt_result stl_attempt_check(struct stl_attempt *attempt, stl_error *failure);

#endif

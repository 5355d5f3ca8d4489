#include "storage/fetch.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"
#include "random.h"
#include "storage/attempt.h"

#define MS UINT64_C(1000000)

/* How often a waiting fetch looks at the clock, and at whether it was cancelled. */
#define POLL_MS 20

/* The pause after a failure doubles from the first of these to the second. */
#define FIRST_BACKOFF_NS (50 * MS)
#define LONGEST_BACKOFF_NS (5000 * MS)
#define LONGEST_RETRY_AFTER_SECONDS 30

/* A host that cannot be reached when a file is opened is probably misspelled, so give up sooner. */
#define MOST_ATTEMPTS_TO_REACH 4

/* A request is raced once it has taken this many times the usual time, and at least LEAST_RACE_NS.
 * Few reads may race at once, because on a saturated link they are all slow. */
#define RACE_FACTOR 3
#define LEAST_RACE_NS (100 * MS)
#define FIRST_RACE_NS (1000 * MS) /* while no usual time is known */
#define MOST_RACES 8

/* The state of one call of stl_fetch. */
struct fetcher {
    struct stl_fetch *fetch;
    struct stl_http_session *session;
    struct stl_attempt attempts[2]; /* one is running if its request has a handle */
    char region[STL_REGION_BYTES];
    bool is_racing;         /* counted in remote->races */
    uint64_t last_start_ns; /* of either attempt */
    uint64_t not_before_ns; /* the end of the pause after a failure */
    uint32_t failures;      /* since the last byte came */
    uint64_t received_at_failure;
};

static size_t running_attempts(const struct fetcher *fetcher)
{
    return (size_t)(fetcher->attempts[0].request.handle != NULL) +
           (fetcher->attempts[1].request.handle != NULL);
}

/* What the fetch costs, in bytes, with the request's latency counted as bytes too. */
static uint64_t cost_bytes(const struct stl_fetch *fetch)
{
    return fetch->length + STL_REMOTE_REQUEST_BYTES;
}

/* Adds a successful attempt to the running mean. A lost update between threads does no harm. */
static void record_duration(const struct stl_attempt *attempt)
{
    stl_remote *remote = attempt->fetch->remote;
    const uint64_t sample =
        (stl_now_ns() - attempt->started_ns) * STL_MIB / cost_bytes(attempt->fetch);
    const uint64_t mean = remote->usual_ns_per_mib;
    remote->usual_ns_per_mib = mean ? mean - mean / 16 + sample / 16 : sample;
}

/* Whether the one running attempt is slow enough to race. If so, this counts the race. */
static bool begin_race(struct fetcher *fetcher)
{
    const struct stl_fetch *fetch = fetcher->fetch;
    stl_remote *remote = fetch->remote;
    const uint64_t usual_ns = stl_mul_capped(remote->usual_ns_per_mib, cost_bytes(fetch)) / STL_MIB;
    const uint64_t slow_ns =
        usual_ns ? stl_max(RACE_FACTOR * usual_ns, LEAST_RACE_NS) : FIRST_RACE_NS;
    if (fetch->listing_query || stl_now_ns() - fetcher->last_start_ns < slow_ns)
        return false;
    fetcher->is_racing = atomic_fetch_add(&remote->races, 1) < MOST_RACES;
    if (!fetcher->is_racing)
        remote->races--;
    return fetcher->is_racing;
}

static void stop_attempt(struct fetcher *fetcher, struct stl_attempt *attempt)
{
    stl_http_stop(fetcher->session, &attempt->request);
    if (fetcher->is_racing)
        fetcher->fetch->remote->races--;
    fetcher->is_racing = false;
}

/* Starts an attempt if none is running, or a second one if the first is slow. */
static int start_attempt_if_due(struct fetcher *fetcher, stl_error *err)
{
    const size_t running = running_attempts(fetcher);
    if (running == 2 || stl_now_ns() < fetcher->not_before_ns ||
        fetcher->failures >= fetcher->fetch->remote->max_attempts ||
        (running && !begin_race(fetcher)))
        return 0;
    struct stl_attempt *attempt = &fetcher->attempts[fetcher->attempts[0].request.handle != NULL];
    const int rc =
        stl_attempt_start(attempt, fetcher->fetch, fetcher->session, fetcher->region, err);
    fetcher->last_start_ns = stl_now_ns();
    return rc;
}

/* The pause before the next attempt. It is drawn from the upper half of the backoff, so that reads
 * which failed together do not return together. */
static uint64_t pause_ns(uint32_t failures, const struct stl_response *response)
{
    const uint64_t backoff =
        stl_min(FIRST_BACKOFF_NS << stl_min(failures - 1, 16), LONGEST_BACKOFF_NS);
    const uint64_t asked_seconds =
        stl_min(response->retry_after_seconds, LONGEST_RETRY_AFTER_SECONDS);
    return asked_seconds * STL_NS_PER_SECOND + backoff - stl_mix(stl_now_ns()) % (backoff / 2);
}

/* Counts a failure that may pass, and sets the pause. Fails once there have been too many. */
static int count_failure(struct fetcher *fetcher, const struct stl_attempt *attempt,
                         enum stl_attempt_result result, const stl_error *failure, stl_error *err)
{
    const struct stl_fetch *fetch = fetcher->fetch;
    const bool has_progressed =
        !fetch->listing_query && fetch->received > fetcher->received_at_failure;
    fetcher->failures = has_progressed ? 1 : fetcher->failures + 1;
    fetcher->received_at_failure = fetch->received;
    if (result == STL_ATTEMPT_MOVED) {
        memcpy(fetcher->region, attempt->region, sizeof fetcher->region);
        stl_remote_set_region(fetch->remote, fetcher->region);
    } else {
        fetcher->not_before_ns =
            stl_now_ns() + pause_ns(fetcher->failures, &attempt->request.response);
    }
    const bool seems_misspelled = result == STL_ATTEMPT_UNREACHABLE && !fetch->has_version &&
                                  fetcher->failures >= MOST_ATTEMPTS_TO_REACH;
    if (running_attempts(fetcher) ||
        (fetcher->failures < fetch->remote->max_attempts && !seems_misspelled))
        return 0;
    return stl_fail(err, STL_ERROR_IO, -failure->code, "%.1900s (after %" PRIu32 " attempt%s)",
                    failure->message, fetcher->failures, fetcher->failures == 1 ? "" : "s");
}

/* Deals with an attempt if it has ended. Returns 1 if the fetch is complete, and 0 to go on. */
static int collect_attempt(struct fetcher *fetcher, struct stl_attempt *attempt, stl_error *err)
{
    stl_error failure;
    const enum stl_attempt_result result =
        attempt->request.handle ? stl_attempt_check(attempt, &failure) : STL_ATTEMPT_RUNNING;
    if (result == STL_ATTEMPT_RUNNING)
        return 0;
    stop_attempt(fetcher, attempt);
    if (result == STL_ATTEMPT_FATAL)
        return stl_fail_again(err, &failure);
    if (result != STL_ATTEMPT_SUCCEEDED)
        return count_failure(fetcher, attempt, result, &failure, err);
    if (!fetcher->fetch->listing_query)
        record_duration(attempt);
    return 1;
}

/* Does what is due, and waits for at most POLL_MS. Returns 1 if the fetch is complete, and 0 to go
 * on. */
static int advance(struct fetcher *fetcher, stl_error *err)
{
    const struct stl_fetch *fetch = fetcher->fetch;
    if (fetch->cancelled && *fetch->cancelled)
        return stl_fail_errno(err, ECANCELED, "cannot read %s", QUOTED(fetch->name));
    int rc = start_attempt_if_due(fetcher, err);
    if (rc < 0)
        return rc;
    if (running_attempts(fetcher))
        stl_http_advance(fetcher->session, POLL_MS);
    else
        usleep(POLL_MS * 1000);
    for (size_t i = 0; rc == 0 && i < STL_COUNT_OF(fetcher->attempts); i++)
        rc = collect_attempt(fetcher, &fetcher->attempts[i], err);
    return rc;
}

int stl_fetch(struct stl_fetch *fetch, stl_error *err)
{
    struct fetcher fetcher = {.fetch = fetch};
    int rc = stl_http_claim_session(&fetcher.session, fetch->cancelled, err);
    if (rc < 0)
        return rc;
    stl_remote_get_region(fetch->remote, fetcher.region);
    while (rc == 0)
        rc = advance(&fetcher, err);
    for (size_t i = 0; i < STL_COUNT_OF(fetcher.attempts); i++)
        stop_attempt(&fetcher, &fetcher.attempts[i]);
    stl_http_release_session(fetcher.session);
    return rc < 0 ? rc : 0;
}

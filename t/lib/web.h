/* An HTTP server on loopback that serves the tests' folder. It runs in a child process, so that a
 * test's counts of allocations, threads and reads do not include it. */
#ifndef T_WEB_H
#define T_WEB_H

#include "tap.h"

/* Starts the server, which ends with the test. Call it before starting any thread. If `fail_one_in`
 * is not 0, that share of the answers is an error, a reset or a short body. Skips a point and
 * returns false if the library cannot read remote files. */
bool web_start(unsigned fail_one_in);
bool web_is_running(void);

/* "http://127.0.0.1:PORT". As an S3 endpoint, it has the tests' folder as the bucket "bucket", and
 * refuses the access key id "expired". */
const char *web_endpoint(void);

/* The URL of a file in the tests' folder. */
struct web_url {
    char text[256];
};
struct web_url web_url_of(const char *path);

#endif

/* Remote files from C: URLs, signatures and credentials. t4012 to t4014 test the rest. */
#include <errno.h>

#include "lib/files.h"
#include "lib/web.h"
#include "storage/signature.h"
#include "storage/url.h"

/* This only builds the text. Nothing is sent. */
static void check_url(const char *address, struct stl_s3_endpoint endpoint, const char *expected)
{
    static struct stl_url url;
    url = (struct stl_url){0};
    TAP_MUST(stl_url_append_s3(&url, address, &endpoint, "eu-west-1", NULL), NULL);
    tap_text(url.text, expected, "the URL of %s", address);
}

static void test_urls(void)
{
    const struct stl_s3_endpoint amazon = {0};
    check_url("s3://data/a b/c+d%.npy", amazon,
              "https://data.s3.eu-west-1.amazonaws.com/a%20b/c%2Bd%25.npy");
    check_url("s3://my.data/\xc3\xa9", amazon, "https://s3.eu-west-1.amazonaws.com/my.data/%C3%A9");
    check_url("s3://data/", amazon, "https://data.s3.eu-west-1.amazonaws.com/");
    check_url("s3://data/a", (struct stl_s3_endpoint){"http://store.test:9/s3/", false},
              "http://store.test:9/s3/data/a");
    check_url("s3://data/b", (struct stl_s3_endpoint){"https://store.test", true},
              "https://data.store.test/b");
}

/* The example of listing a bucket in Amazon's "Signature Calculations for the Authorization
 * Header". */
static void test_signature(void)
{
    static const struct stl_s3_keys keys = {.id = "AKIAIOSFODNN7EXAMPLE",
                                            .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    static struct stl_signed_headers headers;
    const time_t may_24_2013 = 1369353600;
    TAP_MUST(stl_sign_request(&headers,
                              "https://examplebucket.s3.amazonaws.com/?max-keys=2&prefix=J", &keys,
                              "us-east-1", false, may_24_2013, NULL),
             NULL);
    tap_text(strrchr(headers.lines[headers.count - 1], '=') + 1,
             "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7",
             "the signature of Amazon's example");
}

/* Gives expired credentials first, and good ones from then on. */
static int give_credentials(void *calls, stl_credentials *credentials)
{
    credentials->access_key_id = ++*(int *)calls == 1 ? "expired" : "fresh";
    credentials->secret_access_key = "secret";
    return 0;
}

static int give_no_credentials(void *context, stl_credentials *credentials)
{
    (void)context, (void)credentials;
    return -ETIMEDOUT;
}

static int open_with(stl_remote_options options, stl_array **array, stl_error *err)
{
    stl_remote *remote;
    options.size = sizeof options;
    TAP_MUST(stl_remote_create(&remote, &options, err), err);
    const int rc = stl_array_open(array, "s3://bucket/a.npy", OPTIONS(.remote = remote), err);
    stl_remote_destroy(remote);
    return rc;
}

static void test_credentials(void)
{
    stl_array *array;
    stl_error err;
    int calls = 0;
    const stl_remote_options renewing = {.get_credentials = give_credentials,
                                         .credentials_context = &calls};
    TAP_MUST(open_with(renewing, &array, &err), &err);
    check_array(array, "uint8 9000", noise(), 9000, "an array outlives its stl_remote");
    tap_equal((uint64_t)calls, 2,
              "the callback is asked again when credentials expire, and only then");

    int rc = open_with((stl_remote_options){.get_credentials = give_no_credentials}, &array, &err);
    tap_fails(rc == -EIO ? rc : 0, &err, STL_ERROR_IO, "callback|a.npy", "a callback that fails");

    setenv("AWS_ACCESS_KEY_ID", "expired", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "secret", 1);
    rc = open_with((stl_remote_options){.max_attempts = 2}, &array, &err);
    tap_fails(rc, &err, STL_ERROR_IO, "ExpiredToken|2 attempts", "credentials that stay expired");
    setenv("AWS_ACCESS_KEY_ID", "fresh", 1);
    check_file("s3://bucket/a.npy", NULL, "uint8 9000", noise(), 9000,
               "with no options, everything comes from the environment");
}

int main(void)
{
    test_urls();
    if (web_start(0)) {
        save_npy("a.npy", "'|u1'", "(9000,)", noise(), 9000);
        test_signature();
        test_credentials();
    }
    return tap_done();
}

#include "web.h"

#include <fcntl.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dataset.h"

enum fault { ERROR_STATUS, RESET, SHORT_BODY, NO_FAULT };

static char endpoint[32];
static const char *folder;
static unsigned fault_period;

static enum fault draw_fault(void)
{
    static _Atomic uint64_t draws;
    uint64_t state = draws++;
    return fault_period && !random_below(&state, fault_period)
               ? (enum fault)random_below(&state, NO_FAULT)
               : NO_FAULT;
}

static bool send_error(int connection, int status, const char *code)
{
    return dprintf(connection, "HTTP/1.1 %d Error\r\nContent-Length: %zu\r\n\r\n<Code>%s</Code>",
                   status, strlen("<Code></Code>") + strlen(code), code) > 0;
}

/* Returns whether the connection can take another request. */
static bool send_range(int connection, int fd, const char *range, bool cut_short)
{
    struct stat status;
    fstat(fd, &status);
    char *dash;
    off_t first = strtol(range, &dash, 10), last = strtol(dash + 1, NULL, 10);
    last = last < status.st_size ? last : status.st_size - 1;
    if (first > last)
        return send_error(connection, 416, "InvalidRange");
    dprintf(connection,
            "HTTP/1.1 206 Part\r\nContent-Length: %ld\r\nContent-Range: bytes %ld-%ld/%ld\r\n"
            "ETag: \"%ld.%ld\"\r\n\r\n",
            last + 1 - first, first, last, status.st_size, status.st_mtim.tv_sec,
            status.st_mtim.tv_nsec);
    const off_t end = cut_short ? (first + last) / 2 : last + 1;
    while (first < end)
        if (sendfile(connection, fd, &first, (size_t)(end - first)) <= 0)
            return false;
    return !cut_short;
}

/* Returns whether the connection can take another request. */
static bool answer(int connection, const char *request)
{
    const enum fault fault = draw_fault();
    const char *range = strstr(request, "Range: bytes=");
    char name[128], path[1200];
    if (fault == RESET || !range || sscanf(request, "GET /bucket/%127[^/ ]", name) != 1)
        return false;
    if (fault == ERROR_STATUS)
        return send_error(connection, 503, "SlowDown");
    if (strstr(request, "Credential=expired/"))
        return send_error(connection, 400, "ExpiredToken");
    snprintf(path, sizeof path, "%s/%s", folder, name);
    const int fd = openat(AT_FDCWD, path, O_RDONLY);
    if (fd < 0)
        return send_error(connection, 404, "NoSuchKey");
    const bool usable = send_range(connection, fd, strchr(range, '=') + 1, fault == SHORT_BODY);
    close(fd);
    return usable;
}

static bool read_request(int connection, char *request, size_t capacity)
{
    size_t used = 0;
    do {
        const ssize_t got = read(connection, request + used, capacity - 1 - used);
        if (got <= 0)
            return false;
        used += (size_t)got;
        request[used] = '\0';
    } while (!strstr(request, "\r\n\r\n"));
    return true;
}

static void *serve_connection(void *argument)
{
    const int connection = (int)(intptr_t)argument;
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    char request[4096];
    while (read_request(connection, request, sizeof request) && answer(connection, request))
        continue;
    close(connection);
    return NULL;
}

static _Noreturn void serve(int listener)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_IGN);
    for (;;) {
        pthread_t thread;
        const intptr_t connection = accept(listener, NULL, NULL);
        if (connection >= 0 && !pthread_create(&thread, NULL, serve_connection, (void *)connection))
            pthread_detach(thread);
    }
}

static int listen_on_loopback(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    TAP_MUST(bind(listener, (struct sockaddr *)&address, sizeof address), NULL);
    TAP_MUST(listen(listener, 512), NULL);
    TAP_MUST(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}),
             NULL);
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%u", ntohs(address.sin_port));
    return listener;
}

bool web_start(unsigned fail_one_in)
{
    stl_remote *remote;
    stl_error err;
    if (stl_remote_create(&remote, NULL, &err) < 0) {
        tap_skip("curl", "%s", err.message);
        return false;
    }
    stl_remote_destroy(remote);
    folder = tap_path(".");
    fault_period = fail_one_in;
    const int listener = listen_on_loopback();
    /* No setting of the machine may send a request anywhere else. */
    setenv("no_proxy", "*", 1);
    setenv("AWS_ENDPOINT_URL_S3", endpoint, 1);
    const pid_t child = fork();
    TAP_MUST(child, NULL);
    if (!child)
        serve(listener);
    close(listener);
    return true;
}

bool web_is_running(void)
{
    return *endpoint;
}

const char *web_endpoint(void)
{
    return endpoint;
}

struct web_url web_url_of(const char *path)
{
    struct web_url url;
    snprintf(url.text, sizeof url.text, "%s/bucket/%s", endpoint, basename(path));
    return url;
}

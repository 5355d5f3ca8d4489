#include "watch.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char doing[256];

static void say(const char *text)
{
    if (write(STDOUT_FILENO, text, strlen(text)) < 0)
        _exit(1);
}

static void report(int number)
{
    say(number == SIGALRM ? "Bail out! A hang in: " : "Bail out! A crash in: ");
    say(doing);
    say("\n");
    raise(number);
}

static void report_exit(int status, void *unused)
{
    (void)unused;
    if (status)
        tap_note("the last step was: %s", doing);
}

void watch(const char *format, ...)
{
    static const int fatal[] = {SIGALRM, SIGABRT, SIGSEGV, SIGBUS, SIGFPE};
    if (!doing[0])
        on_exit(report_exit, NULL);
    for (size_t i = 0; !doing[0] && i < sizeof fatal / sizeof *fatal; i++) {
        struct sigaction action;
        sigaction(fatal[i], NULL, &action);
        /* A sanitizer's report says more. */
        if (action.sa_handler != SIG_DFL)
            continue;
        action = (struct sigaction){.sa_handler = report, .sa_flags = (int)SA_RESETHAND};
        sigaction(fatal[i], &action, NULL);
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(doing, sizeof doing, format, arguments);
    va_end(arguments);
    alarm((unsigned)setting("STL_TEST_PATIENCE", 120));
}

uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

#include "rank.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct rank rank_start(void (*run)(const struct rank *self, const void *argument),
                       const void *argument)
{
    int sockets[2];
    TAP_MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), NULL);
    fflush(stdout);
    const pid_t process = fork();
    TAP_MUST(process, NULL);
    close(sockets[process == 0]);
    const struct rank rank = {process, sockets[process != 0]};
    if (process)
        return rank;
    dup2(STDERR_FILENO, STDOUT_FILENO); /* only the test itself may print test points */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    run(&rank, argument);
    for (char byte; rank_receive(&rank, &byte, 1);)
        continue;
    _exit(0);
}

void rank_kill(struct rank rank)
{
    kill(rank.process, SIGKILL);
    waitpid(rank.process, NULL, 0);
    close(rank.socket);
}

void rank_send(const struct rank *rank, const void *data, size_t bytes)
{
    send(rank->socket, data, bytes, MSG_NOSIGNAL);
}

bool rank_receive(const struct rank *rank, void *data, size_t bytes)
{
    return recv(rank->socket, data, bytes, 0) == (ssize_t)bytes;
}

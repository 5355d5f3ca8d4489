/* Ranks as real processes. Each is a child that runs a function, and answers the test on a socket.
 */
#ifndef T_RANK_H
#define T_RANK_H

#include <sys/types.h>

#include "tap.h"

struct rank {
    pid_t process;
    int socket; /* to the other side */
};

/* Forks a child that calls `run`, and then stays until rank_kill or the test's end. The caller must
 * have no threads and must not have used CUDA. */
struct rank rank_start(void (*run)(const struct rank *self, const void *argument),
                       const void *argument);

/* Kills the child with SIGKILL, and waits until it is gone. */
void rank_kill(struct rank rank);

/* Either side may send. Receiving returns false if the other side has ended. */
void rank_send(const struct rank *rank, const void *data, size_t bytes);
bool rank_receive(const struct rank *rank, void *data, size_t bytes);

#endif

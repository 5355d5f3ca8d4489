#include "cache/shared_memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"

/* /proc shows a memfd as a link to "/memfd:NAME (deleted)". */
#define NAME_PREFIX "stloader-share-"
#define LINK_PREFIX "/memfd:" NAME_PREFIX
#define NAME_BYTES 64

/* Nobody can change a sealed memfd's size, which would crash those who have it mapped. */
#define SIZE_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

#define MOST_MEMORIES_COUNTED 1024

/* ---- Forked children ---- */

/* A child would inherit the descriptors. It would then keep the memory alive, and keep a dead
 * parent's locks. So all open memories are in a list, and the child closes them. The lock also
 * holds a fork back while a memory is being opened. */
static pthread_mutex_t open_list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct stl_shared_memory *open_list;

static void lock_open_list(void)
{
    pthread_mutex_lock(&open_list_lock);
}

static void unlock_open_list(void)
{
    pthread_mutex_unlock(&open_list_lock);
}

static void close_descriptors_in_child(void)
{
    for (; open_list; open_list = open_list->next)
        close(open_list->fd);
    unlock_open_list();
}

static void install_fork_handlers(void)
{
    pthread_atfork(lock_open_list, unlock_open_list, close_descriptors_in_child);
}

/* ---- Finding the memories that this user's processes hold ---- */

struct search {
    const char *name; /* of the memory that is wanted */
    uint64_t bytes;
    int fd; /* of that memory once it is found, and -1 until then */

    /* The other memories, each counted once. */
    ino_t inodes[MOST_MEMORIES_COUNTED];
    size_t count;
    uint64_t total_bytes;
    uint64_t allocated_bytes; /* the part of the total that has pages already */
};

/* Whether the link `path`, relative to the folder `folder_fd`, leads to a memfd whose name begins
 * with NAME_PREFIX and then `key_text`. */
static bool links_to_memory(int folder_fd, const char *path, const char *key_text)
{
    char link[sizeof LINK_PREFIX + NAME_BYTES] = "";
    return readlinkat(folder_fd, path, link, sizeof link - 1) > 0 &&
           !strncmp(link, LINK_PREFIX, strlen(LINK_PREFIX)) &&
           !strncmp(link + strlen(LINK_PREFIX), key_text, strlen(key_text));
}

static void count_memory(struct search *search, const struct stat *status)
{
    for (size_t i = 0; i < search->count; i++)
        if (search->inodes[i] == status->st_ino)
            return;
    if (search->count < MOST_MEMORIES_COUNTED)
        search->inodes[search->count++] = status->st_ino;
    search->total_bytes = stl_add_capped(search->total_bytes, (uint64_t)status->st_size);
    search->allocated_bytes += (uint64_t)status->st_blocks * 512;
}

/* Opens a memfd again by its path in /proc, which gives the new descriptor locks of its own.
 * Returns -1 unless its size is sealed. */
static int reopen_memory(const char *path)
{
    const int fd = open(path, O_RDWR | O_CLOEXEC);
    const int seals = fd < 0 ? -1 : fcntl(fd, F_GET_SEALS);
    if (seals >= 0 && (seals & SIZE_SEALS) == SIZE_SEALS)
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

/* Opens one descriptor of some process if it is the wanted memory, and counts it if it is another.
 *
 * That process may reuse the number at any moment. So this first takes hold of the file with
 * O_PATH, which has no effect on it, and only then checks what it is. */
static void examine_descriptor(struct search *search, int folder_fd, const char *number)
{
    const int handle = openat(folder_fd, number, O_PATH | O_CLOEXEC);
    if (handle < 0)
        return;
    char path[NAME_BYTES];
    snprintf(path, sizeof path, "/proc/self/fd/%d", handle);
    struct stat status;
    /* Root can see every user's descriptors, and must not trust the memory of another. */
    if (links_to_memory(AT_FDCWD, path, "") && fstat(handle, &status) == 0 &&
        status.st_uid == geteuid()) {
        if (links_to_memory(AT_FDCWD, path, search->name + strlen(NAME_PREFIX)) &&
            (uint64_t)status.st_size == search->bytes)
            search->fd = reopen_memory(path);
        count_memory(search, &status);
    }
    close(handle);
}

static void search_process(struct search *search, const char *process_id)
{
    char path[NAME_BYTES];
    snprintf(path, sizeof path, "/proc/%.20s/fd", process_id);
    struct stat status;
    DIR *folder = stat(path, &status) == 0 && status.st_uid == geteuid() ? opendir(path) : NULL;
    if (!folder)
        return;
    for (const struct dirent *entry; search->fd < 0 && (entry = readdir(folder));)
        if (links_to_memory(dirfd(folder), entry->d_name, ""))
            examine_descriptor(search, dirfd(folder), entry->d_name);
    closedir(folder);
}

static int search_all_processes(struct search *search, stl_error *err)
{
    DIR *folder = opendir("/proc");
    if (!folder)
        return stl_fail_errno(err, errno, "cannot list /proc");
    for (const struct dirent *entry; search->fd < 0 && (entry = readdir(folder));)
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9')
            search_process(search, entry->d_name);
    closedir(folder);
    return 0;
}

/* ---- Opening ---- */

/* Takes this user's turn to search and create, so that two processes do not both create a memory.
 * The turn is a name for a socket, which only one process can bind at a time, and which the kernel
 * frees if that process dies. Nothing is ever sent. Returns the socket, to be closed afterwards, or
 * -1. After a second it goes on without the turn, since the holder may be stopped. */
static int wait_for_turn(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    /* A name that begins with a zero byte is not in the file system. */
    const int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                                NAME_PREFIX "%lu", (unsigned long)geteuid());
    const socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const uint64_t deadline_ns = stl_now_ns() + STL_NS_PER_SECOND;
    while (fd >= 0 && bind(fd, (struct sockaddr *)&address, size) != 0 && errno == EADDRINUSE &&
           stl_now_ns() < deadline_ns)
        usleep(1000);
    return fd;
}

/* Returns the descriptor of a new memfd. */
static int create_memory(const char *name, uint64_t bytes, stl_error *err)
{
    /* Exceeding this limit would kill the process with SIGXFSZ. */
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && bytes > file_size.rlim_cur)
        return stl_fail(err, STL_ERROR_IO, EFBIG, "`ulimit -f` allows no shared memory of %s",
                        BYTES(bytes));
    const int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && fchmod(fd, S_IRUSR | S_IWUSR) == 0 && ftruncate(fd, (off_t)bytes) == 0 &&
        fcntl(fd, F_ADD_SEALS, SIZE_SEALS) == 0)
        return fd;
    const int rc = stl_fail_errno(err, errno, "cannot create %s of shared memory", BYTES(bytes));
    if (fd >= 0)
        close(fd);
    return rc;
}

/* Returns a descriptor of the memory that `search` describes. */
static int find_or_create(struct search *search, struct stl_host_limit *limit, stl_error *err)
{
    const int rc = search_all_processes(search, err);
    if (rc < 0 || search->fd >= 0)
        return rc < 0 ? rc : search->fd;
    /* The fraction is of what would be available if there were no shared memories. */
    const double available = (double)stl_available_memory("") + (double)search->allocated_bytes;
    const uint64_t room =
        stl_sub_capped((uint64_t)(available * limit->fraction), search->total_bytes);
    if (limit->fraction == 0 || search->bytes <= room)
        return create_memory(search->name, search->bytes, err);
    limit->bytes_left = room;
    return stl_fail(err, STL_ERROR_MEMORY, ENOMEM,
                    "a shared copy needs %s, and the default budget has %s left for the host's "
                    "copies: give `memory`",
                    BYTES(search->bytes), BYTES(room));
}

/* Maps the whole memory, if possible at the start of a huge page. A first, longer mapping finds a
 * free address for that. */
static int map_memory(struct stl_shared_memory *memory, stl_error *err)
{
    void *address = NULL;
    const uint64_t trial_bytes = memory->bytes + STL_HUGE_PAGE_BYTES;
    void *trial = mmap(NULL, trial_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trial != MAP_FAILED) {
        address = (void *)(uintptr_t)stl_align_up((uintptr_t)trial, STL_HUGE_PAGE_BYTES);
        munmap(trial, trial_bytes);
    }
    void *data = mmap(address, memory->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory->fd, 0);
    if (data == MAP_FAILED)
        return stl_fail_errno(err, errno, "cannot map %s of shared memory", BYTES(memory->bytes));
    madvise(data, memory->bytes, MADV_DONTFORK);
    madvise(data, memory->bytes, MADV_HUGEPAGE);
    memory->data = data;
    return 0;
}

/* Without locks, nobody could claim a part of the memory. Some sandboxes lack them. */
static int check_locks_work(const struct stl_shared_memory *memory, stl_error *err)
{
    struct flock lock = {.l_type = F_WRLCK, .l_len = 1};
    if (fcntl(memory->fd, F_OFD_GETLK, &lock) == 0)
        return 0;
    return stl_fail_errno(err, errno, "cannot lock shared memory");
}

int stl_shared_memory_open(struct stl_shared_memory *memory, struct stl_shared_key key,
                           uint64_t bytes, struct stl_host_limit *limit, stl_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handlers);
    char name[NAME_BYTES];
    snprintf(name, sizeof name, NAME_PREFIX "%016" PRIx64 "%016" PRIx64, key.words[0],
             key.words[1]);
    struct search search = {.name = name, .bytes = bytes, .fd = -1};

    lock_open_list();
    const int turn = wait_for_turn();
    *memory = (struct stl_shared_memory){
        .bytes = bytes, .fd = find_or_create(&search, limit, err), .next = open_list};
    if (turn >= 0)
        close(turn);
    int rc = memory->fd < 0 ? memory->fd : check_locks_work(memory, err);
    if (rc == 0)
        rc = map_memory(memory, err);
    if (rc == 0)
        open_list = memory;
    else if (memory->fd >= 0)
        close(memory->fd);
    unlock_open_list();
    return rc;
}

void stl_shared_memory_close(struct stl_shared_memory *memory)
{
    if (!memory->data)
        return;
    munmap(memory->data, memory->bytes);
    memory->data = NULL;
    lock_open_list();
    struct stl_shared_memory **link = &open_list;
    while (*link != memory)
        link = &(*link)->next;
    *link = memory->next;
    close(memory->fd);
    unlock_open_list();
}

/* ---- Using an open memory ---- */

/* Lock n is an open file description lock on byte n. Unlike a POSIX lock, it also keeps out another
 * holder in the same process. */
static bool set_lock(const struct stl_shared_memory *memory, uint64_t number, short type)
{
    struct flock lock = {.l_type = type, .l_start = (off_t)number, .l_len = 1};
    return fcntl(memory->fd, F_OFD_SETLK, &lock) == 0;
}

bool stl_shared_memory_try_lock(const struct stl_shared_memory *memory, uint64_t number)
{
    return set_lock(memory, number, F_WRLCK);
}

void stl_shared_memory_unlock(const struct stl_shared_memory *memory, uint64_t number)
{
    set_lock(memory, number, F_UNLCK);
}

static bool allocate_pages(const struct stl_shared_memory *memory, uint64_t offset, uint64_t bytes)
{
    int rc;
    do
        rc = fallocate(memory->fd, 0, (off_t)offset, (off_t)bytes);
    while (rc != 0 && errno == EINTR);
    return rc == 0;
}

/* Huge pages are much quicker to allocate, pin and read at random. Most hosts do not give them to
 * shared memory by themselves, but do when asked, for any range that has one page already. */
bool stl_shared_memory_allocate(const struct stl_shared_memory *memory, uint64_t offset,
                                uint64_t bytes)
{
    for (uint64_t at = stl_align_up(offset, STL_HUGE_PAGE_BYTES);
         at + STL_HUGE_PAGE_BYTES <= offset + bytes; at += STL_HUGE_PAGE_BYTES)
        if (!allocate_pages(memory, at, 1) ||
            !stl_pages_make_huge(memory->data + at, STL_HUGE_PAGE_BYTES))
            break;
    return allocate_pages(memory, offset, bytes);
}

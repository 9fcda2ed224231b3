/* Makes a thread of hqt panic, with no help from hqt: Rust's library panics if the clock fails.
 *
 * With this in LD_PRELOAD and BROKEN_CLOCK=COMMAND, the clock fails once in `hqt COMMAND`. It does
 * so in a thread other than the first, after the file break-clock appears in the home folder. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Empty in every other process. */
static char trigger[PATH_MAX];
static atomic_flag has_failed = ATOMIC_FLAG_INIT;

__attribute__((constructor)) static void arm(int count, char **words) {
    const char *command = getenv("BROKEN_CLOCK");
    if (command && count > 1 && strcmp(words[1], command) == 0)
        snprintf(trigger, sizeof trigger, "%s/break-clock", getenv("HOME"));
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (trigger[0] && syscall(SYS_gettid) != getpid() && access(trigger, F_OK) == 0
        && !atomic_flag_test_and_set(&has_failed)) {
        errno = EINVAL;
        return -1;
    }
    return syscall(SYS_clock_gettime, clock, time);
}

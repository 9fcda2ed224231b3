/* With this in LD_PRELOAD, clone treats CLONE_PIDFD as a kernel of RHEL 8 may. OLD_KERNEL says how:
 *
 *   ignores    it stores no descriptor
 *   refuses    it fails with EINVAL
 *   readable   it stores one that is always readable */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

int clone(int (*function)(void *), void *stack, int flags, void *argument, ...) {
    int (*real_clone)(int (*)(void *), void *, int, void *, ...) = dlsym(RTLD_NEXT, "clone");
    va_list rest;
    va_start(rest, argument);
    int *pidfd = va_arg(rest, int *);
    va_end(rest);

    const char *habit = getenv("OLD_KERNEL");
    if ((flags & CLONE_PIDFD) && strcmp(habit, "refuses") == 0) {
        errno = EINVAL;
        return -1;
    }
    if ((flags & CLONE_PIDFD) && strcmp(habit, "readable") == 0)
        *pidfd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return real_clone(function, stack, flags & ~CLONE_PIDFD, argument, pidfd);
}

/* An MPI program that checks its world, and says where the kernel has put it.
 *
 *   ranks SIZE [abort|hang|grow|wait FILE]
 *
 * Each rank prints: task, rank, node, CPUs, [GPUs], and when it was running from and to. With a second
 * argument the last rank then misbehaves, or all wait until FILE exists.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static void misbehave(const char *how) {
    if (strcmp(how, "abort") == 0) {
        MPI_Abort(MPI_COMM_WORLD, 7);
    } else if (strcmp(how, "grow") == 0) {
        size_t bytes = 400 << 20;
        memset(malloc(bytes), 1, bytes);
    }
    for (;;) pause();
}

/* Under pmix a rank must not be ahead of the others. A slurmstepd that is still starting its ranks rejects
 * connections, and Open MPI fails on a message that comes during MPI_Init. */
static void wait_for_all_ranks(int round) {
    const char *step = variable("PMIX_NAMESPACE");
    if (strncmp(step, "slurm.pmix", 10) != 0) return;
    int file = open(step, O_WRONLY | O_CREAT | O_APPEND, 0644);
    if (write(file, ".", 1) != 1) exit(1);
    while (lseek(file, 0, SEEK_END) < round * atoi(variable("SLURM_STEP_NUM_TASKS"))) usleep(5000);
    close(file);
}

int main(int count, char **words) {
    double began = now();
    int rank, size, sum;
    wait_for_all_ranks(1);
    MPI_Init(&count, &words);
    wait_for_all_ranks(2);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (size != atoi(words[1]) || sum != size * (size - 1) / 2) {
        fprintf(stderr, "a world of %d with the sum %d\n", size, sum);
        return 1;
    }

    cpu_set_t mask;
    char cpus[1024] = "";
    sched_getaffinity(0, sizeof mask, &mask);
    for (int cpu = 0; cpu < 256; cpu++) {
        if (CPU_ISSET(cpu, &mask)) sprintf(cpus + strlen(cpus), *cpus ? ",%d" : "%d", cpu);
    }
    printf("%s %d %s %s [%s] %f %f\n", variable("HQ_TASK_ID"), rank, variable("HQT_NODE"), cpus,
           variable("CUDA_VISIBLE_DEVICES"), began, now());
    fflush(stdout);

    if (count > 3) {
        while (access(words[3], F_OK) != 0) usleep(50000);
    } else if (count > 2 && rank == size - 1) {
        misbehave(words[2]);
    } else if (count > 2) {
        /* A rank that waits in MPI would spin, and take a CPU from the other tests. */
        for (;;) pause();
    }
    MPI_Finalize();
    return 0;
}

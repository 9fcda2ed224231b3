/* Integrates 4 / (1 + x²) from 0 to 1 in the given number of steps, shared among the ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    int rank, ranks;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    long steps = count > 1 ? atol(words[1]) : 1000;
    double part = 0, pi;
    for (long step = rank; step < steps; step += ranks) {
        double x = (step + 0.5) / steps;
        part += 4 / (1 + x * x) / steps;
    }
    MPI_Reduce(&part, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks, %ld steps: %.6f\n", ranks, steps, pi);
    return MPI_Finalize();
}

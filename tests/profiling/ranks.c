// Each rank of an MPI job works 100 times more than the one before, and the first prints the sum.
// compiler: mpicc
// build: -O0
#include <mpi/mpi.h>
#include <stdio.h>

int work(void) { return 1; }

int main(void) {
    int rank, own = 0, all = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int turn = 0; turn < 100 * (rank + 1); turn++) own += work();
    MPI_Reduce(&own, &all, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d\n", all);
    return MPI_Finalize();
}

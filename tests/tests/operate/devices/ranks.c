// Each rank passes messages of growing size to the next. Rank 0 prints a sum of all that arrived.
#include <mpi.h>
#include <stdio.h>

enum { MOST = 1 << 18 };
static unsigned out[MOST], in[MOST];

int main(int argc, char **argv) {
    int rank, size, neighbours;
    unsigned sum = 0, total;
    MPI_Comm node;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    for (int count = 1; count <= MOST; count *= 4) {
        for (int at = 0; at < count; at++) out[at] = sum * 31 + at * 2654435761u + rank;
        MPI_Sendrecv(out, count, MPI_UNSIGNED, (rank + 1) % size, 0, in, count, MPI_UNSIGNED,
                     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int at = 0; at < count; at++) sum = sum * 33 + in[at];
    }
    MPI_Reduce(&sum, &total, 1, MPI_UNSIGNED, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks, %d on a node, sum %u\n", size, neighbours, total);
    MPI_Finalize();
}

// Heat spreads over a torus. Each MPI rank holds a band of rows, which its OpenMP threads share.
// The cells are integers, so the result does not depend on the order of any sum.
#include <inttypes.h>
#include <mpi.h>
#include <omp.h>
#include <stdio.h>

enum { ROWS = 256, COLUMNS = 4096, STEPS = 400 };

// Rows 0 and ROWS + 1 are copies of the neighbours' edges.
typedef uint32_t Band[ROWS + 2][COLUMNS];
static Band bands[2];

static void pass_row(uint32_t *out, int to, uint32_t *in, int from) {
    MPI_Sendrecv(out, COLUMNS, MPI_UINT32_T, to, 0, in, COLUMNS, MPI_UINT32_T, from, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

static void spread(Band old, Band new) {
#pragma omp parallel for
    for (int y = 1; y <= ROWS; y++)
        for (unsigned x = 0; x < COLUMNS; x++)
            new[y][x] = (4 * old[y][x] + old[y - 1][x] + old[y + 1][x] + old[y][(x - 1) % COLUMNS] +
                         old[y][(x + 1) % COLUMNS]) / 8;
}

int main(int argc, char **argv) {
    int level, rank, size, rank_in_node, threads = 0;
    MPI_Comm node;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &rank_in_node);
#pragma omp parallel reduction(+ : threads)
    threads++;

    for (uint32_t y = 1; y <= ROWS; y++)
        for (uint32_t x = 0; x < COLUMNS; x++) bands[0][y][x] = (rank * ROWS + y) * x * 2654435761u >> 8;
    int above = (rank + size - 1) % size, below = (rank + 1) % size;
    for (int step = 0; step < STEPS; step++) {
        uint32_t(*old)[COLUMNS] = bands[step % 2];
        pass_row(old[1], above, old[ROWS + 1], below);
        pass_row(old[ROWS], below, old[0], above);
        spread(old, bands[(step + 1) % 2]);
    }

    enum { NODES, THREADS, CHECKSUM, FIGURES };
    uint64_t own[FIGURES] = {[NODES] = rank_in_node == 0, [THREADS] = threads}, all[FIGURES];
    for (uint64_t y = 1; y <= ROWS; y++)
        for (int x = 0; x < COLUMNS; x++) own[CHECKSUM] += bands[STEPS % 2][y][x] * (y + x + rank);
    MPI_Reduce(own, all, FIGURES, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d ranks with %" PRIu64 " threads on %" PRIu64 " nodes\nchecksum %" PRIu64 "\n", size,
               all[THREADS], all[NODES], all[CHECKSUM]);
    MPI_Finalize();
}

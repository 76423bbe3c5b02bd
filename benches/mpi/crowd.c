// The twin of ../suite/crowd.rs: a token round a ring, and all-to-all, among all ranks.
// Prints "work bytes contestant ns". The argument names the contestant.
#include "common.h"

enum { REPETITIONS = 200, ROUNDS = 3, LARGEST = 1024 };

static int rank, ranks;
// A slot for each rank.
static char *outgoing, *incoming;
static MPI_Request *requests;

static void take(int back, int size) {
  int from = (rank + ranks - back) % ranks;
  MPI_Recv(incoming, size, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  read_all(incoming, size);
}

static void ring(int size) {
  if (rank > 0) take(1, size);
  memset(outgoing, 1, (size_t)size);
  MPI_Send(outgoing, size, MPI_BYTE, (rank + 1) % ranks, 0, MPI_COMM_WORLD);
  if (rank == 0) take(1, size);
}

static void all_to_all(int size) {
  for (int step = 1; step < ranks; step++) {
    char *slot = memset(outgoing + step * size, step, (size_t)size);
    MPI_Isend(slot, size, MPI_BYTE, (rank + step) % ranks, 0, MPI_COMM_WORLD, &requests[step - 1]);
  }
  for (int step = 1; step < ranks; step++) take(step, size);
  for (int step = 1; step < ranks; step++) MPI_Wait(&requests[step - 1], MPI_STATUS_IGNORE);
}

static void collective(int size) {
  memset(outgoing, 1, (size_t)(size * ranks));
  MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
  read_all(incoming, size * ranks);
}

static double measure(void (*pattern)(int), int size) {
  double samples[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    MPI_Barrier(MPI_COMM_WORLD);
    for (int turn = 0; turn < REPETITIONS / 10; turn++) pattern(size);
    double start = now_ns();
    for (int turn = 0; turn < REPETITIONS; turn++) pattern(size);
    samples[round] = (now_ns() - start) / REPETITIONS;
  }
  return median(samples, ROUNDS);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const char *name = argc > 1 ? argv[1] : "mpi";
  outgoing = calloc((size_t)ranks, LARGEST);
  incoming = calloc((size_t)ranks, LARGEST);
  requests = calloc((size_t)ranks, sizeof *requests);
  if (!outgoing || !incoming || !requests) MPI_Abort(MPI_COMM_WORLD, 1);

  const int sizes[] = {8, LARGEST};
  for (size_t index = 0; index < sizeof sizes / sizeof *sizes; index++) {
    int size = sizes[index];
    double hop = measure(ring, size) / ranks;
    double by_pairs = measure(all_to_all, size), at_once = measure(collective, size);
    if (rank == 0) {
      printf("ring %d %s %.0f\n", size, name, hop);
      printf("all-to-all %d %s %.0f\n", size, name, by_pairs < at_once ? by_pairs : at_once);
    }
  }
  return MPI_Finalize();
}

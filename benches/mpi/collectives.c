// The twin of ../suite/collectives.rs: four collectives among all ranks.
// Prints "work bytes contestant ns". The argument names the contestant.
#include "common.h"

enum { ROUNDS = 3, LARGEST = 1 << 20 };

static int rank, ranks;
static char *from, *into;

static void fill_floats(int size) {
  for (int at = 0; at < size / 4; at++) ((float *)from)[at] = 1;
}

static void all_reduce(int size, int turn) {
  (void)turn;
  fill_floats(size);
  MPI_Allreduce(MPI_IN_PLACE, from, size / 4, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  read_all(from, size);
}

static void broadcast(int size, int turn) {
  if (rank == turn % ranks) fill_floats(size);
  MPI_Bcast(from, size, MPI_BYTE, turn % ranks, MPI_COMM_WORLD);
  read_all(from, size);
}

static void all_gather(int size, int turn) {
  (void)turn;
  memset(from, 1, (size_t)size);
  MPI_Allgather(from, size, MPI_BYTE, into, size, MPI_BYTE, MPI_COMM_WORLD);
  read_all(into, size * ranks);
}

static void all_to_all(int size, int turn) {
  (void)turn;
  memset(from, 1, (size_t)(size * ranks));
  MPI_Alltoall(from, size, MPI_BYTE, into, size, MPI_BYTE, MPI_COMM_WORLD);
  read_all(into, size * ranks);
}

static double measure(void (*call)(int, int), int size) {
  int repetitions = ranks * (1 + 100000 / (size + 10000));
  double samples[1 + ROUNDS];
  for (int round = 0; round <= ROUNDS; round++) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now_ns();
    for (int turn = 0; turn < repetitions; turn++) call(size, turn);
    MPI_Barrier(MPI_COMM_WORLD);
    samples[round] = (now_ns() - start) / repetitions;
  }
  // The first sample only warms up.
  return median(samples + 1, ROUNDS);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const char *name = argc > 1 ? argv[1] : "mpi";
  from = calloc((size_t)ranks, LARGEST);
  into = calloc((size_t)ranks, LARGEST);
  if (!from || !into) MPI_Abort(MPI_COMM_WORLD, 1);

  const char *works[] = {"allreduce", "broadcast", "allgather", "alltoall"};
  void (*calls[])(int, int) = {all_reduce, broadcast, all_gather, all_to_all};
  const int sizes[] = {8, 1024, 64 << 10, LARGEST};
  for (size_t work = 0; work < sizeof works / sizeof *works; work++) {
    for (size_t index = 0; index < sizeof sizes / sizeof *sizes; index++) {
      double ns = measure(calls[work], sizes[index]);
      if (rank == 0) printf("%s %d %s %.0f\n", works[work], sizes[index], name, ns);
    }
  }
  return MPI_Finalize();
}

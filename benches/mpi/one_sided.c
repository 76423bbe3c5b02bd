// The twin of ../suite/memory.rs: rank 0 acts on the window of rank 1. Each operation is flushed,
// since fastbox's are complete when they return. Prints "work bytes contestant ns".
// The argument names the contestant.
#include "common.h"

enum { ROUNDS = 7, SAMPLE_NS = 2000000, LARGEST = 16 << 20 };
enum operation { PUT, GET, FETCH_ADD, BARRIER };

static const struct row {
  const char *name;
  enum operation operation;
  int size;
} ROWS[] = {
    {"put", PUT, 8},        {"get", GET, 8},         {"fetch-add", FETCH_ADD, 8},
    {"put", PUT, 64 << 10}, {"get", GET, 64 << 10},  {"put", PUT, 1 << 20},
    {"get", GET, 1 << 20},  {"put", PUT, LARGEST},   {"get", GET, LARGEST},
    {"barrier", BARRIER, 0},
};

static int rank;
static MPI_Win window;
static char *buffer;

static void act(const struct row *row) {
  const uint64_t one = 1;
  switch (row->operation) {
  case PUT:
    MPI_Put(buffer, row->size, MPI_BYTE, 1, 0, row->size, MPI_BYTE, window);
    break;
  case GET:
    MPI_Get(buffer, row->size, MPI_BYTE, 1, 0, row->size, MPI_BYTE, window);
    break;
  case FETCH_ADD:
    MPI_Fetch_and_op(&one, buffer, MPI_UINT64_T, 1, 0, MPI_SUM, window);
    break;
  case BARRIER:
    MPI_Barrier(MPI_COMM_WORLD);
    return;
  }
  MPI_Win_flush(1, window);
}

// Rank 0's time, on both ranks. Rank 1 makes progress while it waits for it.
static double timed(const struct row *row, long count) {
  double start = now_ns();
  if (rank == 0 || row->operation == BARRIER) {
    for (long turn = 0; turn < count; turn++) act(row);
  }
  double elapsed = now_ns() - start;
  MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  return elapsed;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  char *base;
  MPI_Win_allocate(LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
  buffer = aligned_alloc(64 << 10, LARGEST);
  if (!buffer) MPI_Abort(MPI_COMM_WORLD, 1);
  memset(base, 1, LARGEST);
  memset(buffer, 1, LARGEST);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window);

  for (const struct row *row = ROWS; row < ROWS + sizeof ROWS / sizeof *ROWS; row++) {
    long count = 1;
    timed(row, count);
    while (timed(row, count) < SAMPLE_NS / 2) count *= 2;
    double samples[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) samples[round] = timed(row, count) / (double)count;
    if (rank == 0) {
      printf("%s %d %s %.2f\n", row->name, row->size, argc > 1 ? argv[1] : "mpi",
             median(samples, ROUNDS));
    }
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  return MPI_Finalize();
}

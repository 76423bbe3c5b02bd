// What the twins share.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static inline void read_all(const char *bytes, int size) {
  static volatile uint64_t sink;
  uint64_t sum = 0, word;
  for (int at = 0; at + 8 <= size; at += 8) {
    memcpy(&word, bytes + at, 8);
    sum += word;
  }
  sink += sum;
}

static int by_value(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static double median(double *values, size_t count) {
  qsort(values, count, sizeof *values, by_value);
  return values[count / 2];
}

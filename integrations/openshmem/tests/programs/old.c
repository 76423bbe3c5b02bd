/* A program in the style of the 1990s: C89, the deprecated names, and no shmem_finalize. */

#include <assert.h>
#include <mpp/shmem.h>
#include <stdio.h>

static long sync_words[_SHMEM_BARRIER_SYNC_SIZE], flag;
static int count;
static double real;

int main(void)
{
    int me, next;
    long *block;
    start_pes(0);
    start_pes(0);
    me = _my_pe();
    next = (me + 1) % _num_pes();
    shfree(shmemalign(64, 8));
    block = (long *)shrealloc(shmalloc(8), 16);
    block[1] = _SHMEM_SYNC_VALUE;
    shmem_udcflush();
    shmem_barrier(0, 0, _num_pes(), sync_words);

    shmem_int_inc(&count, next);
    shmem_int_add(&count, 2, next);
    assert(shmem_int_finc(&count, next) == 3 && shmem_int_fadd(&count, 3, next) == 4);
    assert(shmem_int_cswap(&count, 7, 8, next) == 7 && shmem_int_fetch(&count, next) == 8);
    shmem_double_set(&real, 1.5, next);
    assert(shmem_double_swap(&real, 2.5, next) == 1.5);
    assert(shmem_swap(&block[1], 4, next) == 0);
    shmem_long_set(&flag, 1, next);
    shmem_wait(&flag, 0);
    shmem_int_wait(&count, 0);
    shmem_wait_until(&block[1], _SHMEM_CMP_EQ, 4);
    printf("%d %.1f\n", count, real);
    return 0;
}

/* Replaces a call, as a profiler does. */

#include <pshmem.h>
#include <stdio.h>

static int calls;

void shmem_int_p(int *dest, int value, int pe)
{
    calls++;
    pshmem_int_p(dest, value, pe);
}

int main(int argc, char **argv)
{
    static int word;
    (void)argv;
    if (argc == 1)
        shmem_init();
    shmem_pcontrol(1, "ignored");
    shmem_p(&word, 5, 0);
    shmem_barrier_all();
    printf("%d %d\n", calls, shmem_g(&word, 0));
    shmem_finalize();
    return 0;
}

// C++, with objects whose lives begin before main and end after it.

#include <iostream>
#include <shmemx.h>
#include <string>

static struct Library {
    Library()
    {
        shmem_init();
        word = static_cast<int *>(shmem_malloc(sizeof(int)));
    }
    ~Library()
    {
        shmem_free(word);
        shmem_finalize();
    }
    int *word;
    std::string text = "sum";
} library;

int main()
{
    static int one = 1;
    char name[SHMEM_MAX_NAME_LEN];
    int major, minor;
    shmem_info_get_name(name);
    shmem_info_get_version(&major, &minor);
    shmem_int_sum_reduce(SHMEM_TEAM_WORLD, library.word, &one, 1);
    std::cout << name << ' ' << major << '.' << minor << ' ' << library.text << ' ' << *library.word
              << '\n';
}

/* The specification has a library declare its extensions here. This one has none. */

#include "shmem.h"

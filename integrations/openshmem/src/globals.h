/* The program's global and static variables, as shared memory. */
#pragma once

#include "job.h"

/* Moves them into a memory file, unless they are there. Returns null, or else why it could not. */
const char *globals_share(void);
struct span globals_span(void);
int globals_file(void);
/* Whether these bytes are constants of the program, and so the same on every PE. */
bool globals_are_constant(const void *start, size_t len);

/* The fork handlers, which give the child a private copy. */
void globals_before_fork(void);
void globals_in_parent(void);
void globals_in_child(void);

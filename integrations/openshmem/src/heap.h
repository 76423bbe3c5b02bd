/* The symmetric heap. All of these are collectives, and return what their calls do. */
#pragma once

#include <stddef.h>

void *heap_malloc(const char *call, size_t len, long hints);
void *heap_align(const char *call, size_t alignment, size_t len);
void *heap_calloc(const char *call, size_t len);
void *heap_realloc(const char *call, void *block, size_t len);
void heap_free(const char *call, void *block);

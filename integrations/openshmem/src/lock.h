/* Locks that serve their waiters in the order of arrival. */
#pragma once

void lock_set(const char *call, long *lock);
/* Returns 0 if it has taken the lock. */
int lock_test(const char *call, long *lock);
void lock_clear(const char *call, long *lock);

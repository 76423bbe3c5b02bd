/* Open MPI 5's headers include a file of this name, but only its source tree has one. This stands
 * in for it: with the POSIX threads that Open MPI uses by default, its locks are the C library's.
 */

#pragma once

#include "opal/class/opal_object.h"

#include <pthread.h>

#define opal_thread_internal_cond_t pthread_cond_t
#define opal_thread_internal_mutex_t pthread_mutex_t
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock pthread_mutex_trylock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock

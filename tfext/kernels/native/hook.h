// A hook is a Python function that a kernel may call, for work that only Python has a library for.
// The graph then needs no PyFunc node, so it can be saved, or run by another process that has set
// the same hooks.
//
// Python kills any thread that enters it while it shuts down. So Python clears each hook at exit,
// which waits for the calls under way, and later calls find no function.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <unistd.h>

typedef void HookFunction(void *request);

// Define one as `static Hook name = {PTHREAD_RWLOCK_INITIALIZER, NULL};`.
typedef struct {
  pthread_rwlock_t lock;   // Each call holds it for reading.
  HookFunction *function;  // Accessed atomically. clang 14 cannot initialise an _Atomic with NULL.
} Hook;

// Sets the function, or clears it with NULL, and waits for the calls of the earlier one.
static inline void set_hook(Hook *hook, HookFunction *function) {
  static pid_t first_process;
  if (!first_process) first_process = getpid();
  __atomic_store_n(&hook->function, function, __ATOMIC_SEQ_CST);
  // A forked child may have inherited the lock from threads that it does not have.
  if (getpid() != first_process) return;
  pthread_rwlock_wrlock(&hook->lock);
  pthread_rwlock_unlock(&hook->lock);
}

// Returns false if the hook has no function.
static inline bool call_hook(Hook *hook, void *request) {
  pthread_rwlock_rdlock(&hook->lock);
  HookFunction *function = __atomic_load_n(&hook->function, __ATOMIC_SEQ_CST);
  if (function) function(request);
  pthread_rwlock_unlock(&hook->lock);
  return function != NULL;
}

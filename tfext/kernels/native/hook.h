// A function of Python's that kernels may call. The graph then needs no Python node.
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef struct {
  pthread_rwlock_t lock;
  void (*_Atomic answer)(void *question);
} Hook;

// With NULL it waits for the calls under way, so that Python can then end.
static inline void set_hook(Hook *hook, void (*answer)(void *)) {
  hook->answer = answer;
  pthread_rwlock_wrlock(&hook->lock);
  pthread_rwlock_unlock(&hook->lock);
}

// Tells whether there was anyone to answer.
static inline bool call_hook(Hook *hook, void *question) {
  pthread_rwlock_rdlock(&hook->lock);
  void (*answer)(void *) = hook->answer;
  if (answer) answer(question);
  pthread_rwlock_unlock(&hook->lock);
  return answer;
}

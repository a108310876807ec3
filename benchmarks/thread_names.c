// Preloaded into a process, this lets /proc show the names of all of TensorFlow's threads.
//
// Linux refuses a name of over 15 bytes, such as "tf_data_private_threadpool", and the thread then
// keeps the name of the one that started it. Here a long name is cut instead.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

int pthread_setname_np(pthread_t thread, const char *name) {
  int (*set_name)(pthread_t, const char *) = dlsym(RTLD_NEXT, "pthread_setname_np");
  char short_name[16];
  snprintf(short_name, sizeof short_name, "%s", name);
  return set_name(thread, short_name);
}

// With LD_PRELOAD, each open, stat and read of a file below $SLOW_FOLDER takes 20 ms, and its bytes
// come at 100 MB a second, as on a network mount. Calls overlap freely.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { CALL_MICROSECONDS = 20000, BYTES_A_MICROSECOND = 100, DESCRIPTORS = 1 << 16 };

static bool is_slow[DESCRIPTORS];

#define NEXT(name) static __typeof__(name) *next; if (!next) next = dlsym(RTLD_NEXT, #name)

static bool waited_for(const char *path) {
  const char *folder = getenv("SLOW_FOLDER");
  bool is_below = folder && path && !strncmp(path, folder, strlen(folder));
  if (is_below) usleep(CALL_MICROSECONDS);
  return is_below;
}

static ssize_t arrived(int descriptor, ssize_t bytes) {
  if (bytes > 0 && descriptor < DESCRIPTORS && is_slow[descriptor])
    usleep(CALL_MICROSECONDS + bytes / BYTES_A_MICROSECOND);
  return bytes;
}

int open64(const char *path, int flags, ...) {
  NEXT(open64);
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  bool slow = waited_for(path);
  int descriptor = next(path, flags, mode);
  if (descriptor >= 0 && descriptor < DESCRIPTORS) is_slow[descriptor] = slow;
  return descriptor;
}

int open(const char *path, int flags, ...) __attribute__((alias("open64")));

int close(int descriptor) {
  NEXT(close);
  if (descriptor >= 0 && descriptor < DESCRIPTORS) is_slow[descriptor] = false;
  return next(descriptor);
}

int stat64(const char *path, struct stat64 *found) {
  NEXT(stat64);
  waited_for(path);
  return next(path, found);
}

ssize_t read(int descriptor, void *to, size_t bytes) {
  NEXT(read);
  return arrived(descriptor, next(descriptor, to, bytes));
}

ssize_t pread(int descriptor, void *to, size_t bytes, off_t start) {
  NEXT(pread);
  return arrived(descriptor, next(descriptor, to, bytes, start));
}

ssize_t pread64(int descriptor, void *to, size_t bytes, off64_t start) {
  return pread(descriptor, to, bytes, start);
}

ssize_t preadv(int descriptor, const struct iovec *parts, int count, off_t start) {
  NEXT(preadv);
  return arrived(descriptor, next(descriptor, parts, count, start));
}

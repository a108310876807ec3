// Ranges of local files. Neighbours are read by one call. A disk that makes a call wait, as a mount
// does, gets many at once from threads of their own, and a quick one is spared the threads.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "read.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

enum { MAX_GAP = 1 << 12, MAX_MERGED_BYTES = 1 << 21, MAX_MERGED_ITEMS = 256 };
enum { MAX_THREADS = 1024, STACK_BYTES = 1 << 18 };
enum { SLOW_NANOSECONDS = 500000 };  // And one more for each byte.

typedef struct {
  Item *items;
  int64_t count;
  pthread_mutex_t mutex;
  int64_t next;
  atomic_int runs, slow_runs;
} Queue;

// A thread has one file open at a time.
typedef struct {
  Bytes path;
  int descriptor, error;
  struct stat status;
} File;

static int compare_paths(Bytes a, Bytes b) {
  return a.size != b.size ? (a.size < b.size ? -1 : 1) : memcmp(a.data, b.data, a.size);
}

static int compare_items(const void *first, const void *second) {
  const Item *a = first, *b = second;
  int order = compare_paths(a->path, b->path);
  return order ? order : (a->range.start > b->range.start) - (a->range.start < b->range.start);
}

static int64_t end_of(const Item *item) { return item->range.start + item->range.length; }

static bool joins(const Item *first, const Item *item) {
  int64_t gap = item->range.start - end_of(item - 1);
  return item - first < MAX_MERGED_ITEMS && first->range.length >= 0 && item->range.length >= 0 &&
         gap >= 0 && gap <= MAX_GAP && end_of(item) - first->range.start <= MAX_MERGED_BYTES &&
         !compare_paths(first->path, item->path);
}

// Gives how many neighbours there are from `*first` on, or 0 at the end.
static int take_run(Queue *queue, Item **first) {
  pthread_mutex_lock(&queue->mutex);
  *first = queue->items + queue->next;
  int count = queue->next < queue->count;
  while (count && queue->next + count < queue->count && joins(*first, *first + count)) count++;
  queue->next += count;
  pthread_mutex_unlock(&queue->mutex);
  return count;
}

static void open_file(File *file, Bytes path) {
  if (file->path.data && !compare_paths(path, file->path)) return;
  if (file->descriptor >= 0) close(file->descriptor);
  file->path = path;
  char *name = strndup((const char *)path.data, path.size);
  bool is_name = name && strlen(name) == path.size;
  errno = name ? EINVAL : ENOMEM;
  file->descriptor = is_name ? open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
  file->error = file->descriptor < 0 || fstat(file->descriptor, &file->status) ? errno : 0;
  if (!file->error && S_ISDIR(file->status.st_mode)) file->error = EISDIR;
  free(name);
}

static bool has_changed(const struct stat *status, Range range) {
  int64_t version = status->st_mtim.tv_sec * UINT64_C(1000000000) + status->st_mtim.tv_nsec;
  return range.size != status->st_size || (range.version && range.version != version);
}

enum { ENDS_EARLY = -1 };

// Gives 0, an errno or ENDS_EARLY.
static int read_parts(int descriptor, struct iovec *parts, int count, int64_t start) {
  for (ssize_t got = 0;; start += got = MAX(got, 0)) {
    for (; count && (size_t)got >= parts->iov_len; parts++, count--) got -= parts->iov_len;
    if (!count) return 0;
    parts->iov_base = (char *)parts->iov_base + got, parts->iov_len -= got;
    got = preadv(descriptor, parts, count, start);
    if (!got || (got < 0 && errno != EINTR)) return got ? errno : ENDS_EARLY;
  }
}

// Contents go straight to the output, and frames and gaps to scratch memory.
static int read_run(File *file, Item *items, int count) {
  if (items->range.length < 0) items->range.length = items->range.size = file->status.st_size;
  if (has_changed(&file->status, items->range) || end_of(&items[count - 1]) > items->range.size)
    return ENDS_EARLY;
  enum { TAIL = 4, SPARE = TAIL + CHECKED_CONTENT };
  size_t bytes = MAX_GAP;
  for (int i = 0; i < count; i++) bytes += items[i].range.head + SPARE;
  uint8_t *gap = malloc(bytes);
  if (!gap) return ENOMEM;

  struct iovec parts[4 * MAX_MERGED_ITEMS], *part = parts;
  uint8_t *frame = gap + MAX_GAP;
  int error = 0;
  for (Item *item = items; item < items + count && !error; frame += item++->range.head + SPARE) {
    int64_t length = item->range.length - item->range.head - tail_of(item);
    uint8_t *content = string_room(item->content, length);
    error = content ? 0 : ENOMEM;
    *part++ = (struct iovec){gap, item > items ? item->range.start - end_of(item - 1) : 0};
    *part++ = (struct iovec){frame + TAIL, item->range.head};
    *part++ = (struct iovec){content, length};
    *part++ = (struct iovec){frame, tail_of(item)};
  }
  if (!error) error = read_parts(file->descriptor, parts, part - parts, items->range.start);
  frame = gap + MAX_GAP;
  for (Item *item = items; item < items + count && !error; frame += item++->range.head + SPARE)
    check_frame(item, frame + TAIL, frame);
  free(gap);
  return error;
}

// As in ranges.py.
static bool is_own_fault(int error) {
  return error == EACCES || error == EINVAL || error == EISDIR || error == ELOOP ||
         error == ENAMETOOLONG || error == ENOENT || error == ENOTDIR;
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// Reads runs until none is left, or with `until_slow` until most have been slow.
static void serve(Queue *queue, bool until_slow) {
  File file = {.descriptor = -1};
  Item *items;
  for (int count; (count = take_run(queue, &items));) {
    int64_t start = nanoseconds();
    bool is_whole = items->range.length < 0;
    open_file(&file, items->path);
    int error = file.error ? file.error : read_run(&file, items, count);
    char note[160] = CHANGED;
    if (error > 0)
      snprintf(note, sizeof(note), "is unreadable (%s)%s", strerror(error),
               is_whole && is_own_fault(error) ? "" : UNSKIPPABLE);
    for (int i = 0; i < count && error; i++) refuse(&items[i], note);

    int64_t bytes = end_of(&items[count - 1]) - items->range.start;
    queue->runs++;
    queue->slow_runs += nanoseconds() - start > SLOW_NANOSECONDS + bytes;
    if (until_slow && queue->slow_runs > queue->runs / 8) break;
  }
  if (file.descriptor >= 0) close(file.descriptor);
}

static void *help(void *queue) {
  serve(queue, false);
  return NULL;
}

void read_from_disk(Item *items, int64_t count, int64_t in_flight) {
  static atomic_bool was_slow;  // In the last call, which spares this one a wait to find out.
  qsort(items, count, sizeof(Item), compare_items);
  Queue queue = {items, count, PTHREAD_MUTEX_INITIALIZER, 0, 0, 0};
  if (!was_slow) serve(&queue, true);

  Queue rest = {items, count, PTHREAD_MUTEX_INITIALIZER, queue.next, 0, 0};
  int64_t wanted = 0, started = 0;
  for (Item *first; wanted < MIN(in_flight, MAX_THREADS) && take_run(&rest, &first);) wanted++;
  pthread_t helpers[MAX_THREADS];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, STACK_BYTES);
  while (started < wanted - 1 && !pthread_create(&helpers[started], &small, help, &queue)) started++;
  serve(&queue, false);
  while (started) pthread_join(helpers[--started], NULL);
  pthread_attr_destroy(&small);
  was_slow = queue.slow_runs > queue.runs / 2;
}

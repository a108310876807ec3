// Reads ranges of local files, for TfextRead.
//
// The reads are sorted, and neighbours in one file form a run, which is one preadv straight into
// the output strings. On a fast disk the calling thread reads every run, as threads would only add
// cost. Once runs turn out to be slow, as on a network mount, it starts helper threads, so that
// many wait at once. All calls in the process share one limit on those threads.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "read.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

enum { MAX_GAP_BYTES = 1 << 12, MAX_RUN_BYTES = 1 << 21, MAX_READS_IN_RUN = 256 };
enum { MAX_HELPERS = 1024, HELPER_STACK_BYTES = 1 << 18 };  // As MAX_IN_FLIGHT in threads.py.
enum { SLOW_RUN_NANOSECONDS = 500000 };                     // And one more for each byte.
enum { FILE_HAS_CHANGED = -1 };                             // In place of an errno.

// ---- Runs

typedef struct {
  Read *reads;
  int count;
} Run;

static int compare_paths(Bytes a, Bytes b) {
  if (a.size != b.size) return a.size < b.size ? -1 : 1;
  return memcmp(a.data, b.data, a.size);
}

static int compare_reads(const void *first, const void *second) {
  const Read *a = first, *b = second;
  int path_order = compare_paths(a->path, b->path);
  if (path_order || a->range.start == b->range.start) return path_order;
  return a->range.start < b->range.start ? -1 : 1;
}

static int64_t end_of(const Read *read) { return read->range.start + read->range.length; }

static int64_t end_of_run(Run run) { return end_of(&run.reads[run.count - 1]); }

static bool extends_run(Run run, const Read *next) {
  const Read *first = run.reads;
  if (run.count == MAX_READS_IN_RUN) return false;
  if (first->range.length == WHOLE_FILE || next->range.length == WHOLE_FILE) return false;
  int64_t gap = next->range.start - end_of_run(run);
  return gap >= 0 && gap <= MAX_GAP_BYTES && end_of(next) - first->range.start <= MAX_RUN_BYTES &&
         !compare_paths(first->path, next->path);
}

// Returns the longest run that starts at `first` and stops before `end`. It is empty at the end.
static Run find_run(Read *first, const Read *end) {
  if (first == end) return (Run){first, 0};
  Run run = {first, 1};
  while (first + run.count < end && extends_run(run, first + run.count)) run.count++;
  return run;
}

// ---- Reading one run

// Each thread keeps its last file open, since the next run is often in the same one.
typedef struct {
  Bytes path;
  int descriptor;  // Or -1.
  int error;       // From opening it: 0 or an errno.
  struct stat status;
} OpenFile;

static void close_file(OpenFile *file) {
  if (file->descriptor >= 0) close(file->descriptor);
  file->descriptor = -1;
}

// Returns 0 or an errno.
static int open_by_name(OpenFile *file, const char *name) {
  if (strlen(name) != file->path.size) return EINVAL;  // The path holds a NUL.
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file->descriptor = open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file->descriptor < 0 || fstat(file->descriptor, &file->status)) return errno;
  return S_ISDIR(file->status.st_mode) ? EISDIR : 0;
}

static void switch_file(OpenFile *file, Bytes path) {
  if (file->path.data && !compare_paths(path, file->path)) return;
  close_file(file);
  file->path = path;
  char *name = strndup((const char *)path.data, path.size);
  file->error = name ? open_by_name(file, name) : ENOMEM;
  free(name);
}

static bool has_changed(const struct stat *status, Range range) {
  int64_t version = status->st_mtim.tv_sec * UINT64_C(1000000000) + status->st_mtim.tv_nsec;
  if (range.file_size != status->st_size) return true;
  return range.file_version && range.file_version != version;
}

// Calls preadv until all the parts are full. Returns 0, an errno or FILE_HAS_CHANGED.
static int fill_parts(int descriptor, struct iovec *parts, int count, int64_t offset) {
  size_t received = 0;
  for (;;) {
    while (count && received >= parts->iov_len) {
      received -= parts->iov_len;
      parts++;
      count--;
    }
    if (!count) return 0;
    parts->iov_base = (char *)parts->iov_base + received;
    parts->iov_len -= received;

    ssize_t result = preadv(descriptor, parts, count, offset);
    if (result == 0) return FILE_HAS_CHANGED;  // It ends early.
    if (result < 0 && errno != EINTR) return errno;
    received = MAX(result, 0);
    offset += received;
  }
}

// A read's frame goes to temporary memory: its footer, its header, and check_frame's spare bytes.
static size_t frame_buffer_bytes(const Read *read) {
  return RECORD_FOOTER + read->range.header_length + CHECKED_CONTENT;
}

// `buffer` has MAX_GAP_BYTES for the gaps, which all overwrite each other, and then the frames.
static int read_and_check(int descriptor, Run run, uint8_t *buffer) {
  struct iovec parts[4 * MAX_READS_IN_RUN];
  int num_parts = 0;
  uint8_t *frame = buffer + MAX_GAP_BYTES;
  for (int i = 0; i < run.count; i++) {
    Read *read = &run.reads[i];
    uint8_t *content = pooled_string_room(read->content, content_length(read));
    if (!content) return ENOMEM;
    int64_t gap = i ? read->range.start - end_of(read - 1) : 0;
    parts[num_parts++] = (struct iovec){buffer, gap};
    parts[num_parts++] = (struct iovec){frame + RECORD_FOOTER, read->range.header_length};
    parts[num_parts++] = (struct iovec){content, content_length(read)};
    parts[num_parts++] = (struct iovec){frame, footer_length(read)};
    frame += frame_buffer_bytes(read);
  }
  int error = fill_parts(descriptor, parts, num_parts, run.reads->range.start);
  if (error) return error;

  frame = buffer + MAX_GAP_BYTES;
  for (int i = 0; i < run.count; i++) {
    check_frame(&run.reads[i], frame + RECORD_FOOTER, frame);
    frame += frame_buffer_bytes(&run.reads[i]);
  }
  return 0;
}

// Returns 0, an errno or FILE_HAS_CHANGED. A length of WHOLE_FILE becomes the file's size.
static int try_run(OpenFile *file, Run run) {
  switch_file(file, run.reads->path);
  if (file->error) return file->error;
  Range *first = &run.reads->range;
  if (first->length == WHOLE_FILE) first->length = first->file_size = file->status.st_size;
  if (has_changed(&file->status, *first) || end_of_run(run) > first->file_size)
    return FILE_HAS_CHANGED;

  size_t buffer_bytes = MAX_GAP_BYTES;
  for (int i = 0; i < run.count; i++) buffer_bytes += frame_buffer_bytes(&run.reads[i]);
  uint8_t *buffer = malloc(buffer_bytes);
  int error = buffer ? read_and_check(file->descriptor, run, buffer) : ENOMEM;
  free(buffer);
  return error;
}

// Tells whether an error concerns only one file, as storage.is_own_fault does.
static bool is_file_error(int error) {
  return error == EACCES || error == EINVAL || error == EISDIR || error == ELOOP ||
         error == ENAMETOOLONG || error == ENOENT || error == ENOTDIR;
}

static void read_run(OpenFile *file, Run run) {
  bool is_whole_file = run.reads->range.length == WHOLE_FILE;
  int error = try_run(file, run);
  if (!error) return;
  char note[160] = "is unreadable, since its file has changed" UNSKIPPABLE;
  if (error != FILE_HAS_CHANGED) {
    // To skip a missing shard would lose many records, so only a record's own file can be skipped.
    bool is_skippable = is_whole_file && is_file_error(error);
    snprintf(note, sizeof(note), "is unreadable (%s)%s", strerror(error),
             is_skippable ? "" : UNSKIPPABLE);
  }
  for (int i = 0; i < run.count; i++) fail_read(&run.reads[i], note);
}

// ---- Sharing the runs among threads

// The reads of one call.
typedef struct {
  pthread_mutex_t mutex;  // Guards `next`.
  Read *next, *end;
  atomic_int finished_runs, slow_runs;
} Queue;

static Run take_run(Queue *queue) {
  pthread_mutex_lock(&queue->mutex);
  Run run = find_run(queue->next, queue->end);
  queue->next += run.count;
  pthread_mutex_unlock(&queue->mutex);
  return run;
}

// Counts the runs that no thread has taken, up to `limit`.
static int count_waiting_runs(Queue *queue, int limit) {
  int count = 0;
  pthread_mutex_lock(&queue->mutex);
  for (Read *next = queue->next; next < queue->end && count < limit; count++)
    next += find_run(next, queue->end).count;
  pthread_mutex_unlock(&queue->mutex);
  return count;
}

static int64_t now_in_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// Returns false if no run was left.
static bool read_next_run(Queue *queue, OpenFile *file) {
  Run run = take_run(queue);
  if (!run.count) return false;
  int64_t start_time = now_in_nanoseconds();
  read_run(file, run);
  int64_t bytes = end_of_run(run) - run.reads->range.start;
  queue->finished_runs++;
  if (now_in_nanoseconds() - start_time > SLOW_RUN_NANOSECONDS + bytes) queue->slow_runs++;
  return true;
}

static atomic_int helpers_in_process;

static void *run_helper(void *queue) {
  OpenFile file = {.descriptor = -1};
  while (read_next_run(queue, &file)) continue;
  close_file(&file);
  helpers_in_process--;
  return NULL;
}

// Each helper holds a descriptor, and most of those are left to the rest of the program.
static int helper_limit(void) {
  struct rlimit descriptors;
  if (getrlimit(RLIMIT_NOFILE, &descriptors)) return MAX_HELPERS;
  return (int)MIN(descriptors.rlim_cur / 4, (rlim_t)MAX_HELPERS);
}

// Returns false if the process has its limit of helpers, or the system refuses another thread.
static bool start_helper(pthread_t *thread, Queue *queue) {
  bool has_started = false;
  if (++helpers_in_process <= helper_limit()) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, HELPER_STACK_BYTES);
    has_started = !pthread_create(thread, &attributes, run_helper, queue);
    pthread_attr_destroy(&attributes);
  }
  if (!has_started) helpers_in_process--;
  return has_started;
}

static void read_with_helpers(Queue *queue, OpenFile *file, int64_t in_flight) {
  pthread_t helpers[MAX_HELPERS];
  int num_helpers = 0;
  int wanted = count_waiting_runs(queue, MIN(in_flight, MAX_HELPERS)) - 1;  // This thread is one.
  do {
    // A call that got too few tries again after each run, as other calls' helpers come to an end.
    while (num_helpers < wanted && count_waiting_runs(queue, 1) &&
           start_helper(&helpers[num_helpers], queue))
      num_helpers++;
  } while (read_next_run(queue, file));
  for (int i = 0; i < num_helpers; i++) pthread_join(helpers[i], NULL);
}

void read_from_disk(Read *reads, int64_t count, int64_t in_flight) {
  // If the last call was slow, this one starts its helpers without first waiting to find out.
  static atomic_bool was_slow;
  qsort(reads, count, sizeof(Read), compare_reads);
  Queue queue = {.mutex = PTHREAD_MUTEX_INITIALIZER, .next = reads, .end = reads + count};
  OpenFile file = {.descriptor = -1};

  bool is_slow = was_slow;
  while (!is_slow && read_next_run(&queue, &file))
    is_slow = queue.slow_runs > queue.finished_runs / 8;
  if (is_slow) read_with_helpers(&queue, &file, in_flight);
  close_file(&file);
  was_slow = queue.slow_runs > queue.finished_runs / 2;
}

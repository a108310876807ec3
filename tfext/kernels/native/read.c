// TfextRead: stretches of local files, or whole ones. It has one file open at a time, and a stretch
// that cannot be read is a note in its outputs.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "crc.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

enum { HEADER = 12, FRAMING = 16 };
static const char CHANGED[] = "is unreadable, since its file has changed";

// As reader.py packs them.
typedef struct {
  int64_t start, length;  // A length of -1 stands for the whole file.
} Stretch;
typedef struct {
  int64_t size, modified;  // When the file was indexed. A size of -1 if there is no such time.
} Stamp;

typedef struct {
  Bytes path;
  int descriptor, error;
  struct stat status;
  char note[160];
} Reader;

static void open_file(Reader *self, Bytes path) {
  if (self->path.data && path.size == self->path.size &&
      !memcmp(path.data, self->path.data, path.size))
    return;
  if (self->descriptor >= 0) close(self->descriptor);
  self->path = path;
  char *name = strndup((const char *)path.data, path.size);
  self->descriptor = name ? open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
  self->error = self->descriptor < 0 || fstat(self->descriptor, &self->status) ? errno : 0;
  free(name);
}

static const char *unreadable(Reader *self, int error) {
  snprintf(self->note, sizeof(self->note), "is unreadable (%s)", strerror(error));
  return self->note;
}

static const char *read_parts(Reader *self, struct iovec *parts, int count, int64_t start) {
  for (ssize_t got = 0;; start += got = MAX(got, 0)) {
    for (; count && (size_t)got >= parts->iov_len; parts++, count--) got -= parts->iov_len;
    if (!count) return NULL;
    parts->iov_base = (char *)parts->iov_base + got, parts->iov_len -= got;
    got = preadv(self->descriptor, parts, count, start);
    if (got < 0 && errno != EINTR) return unreadable(self, errno);
    REQUIRE(got, CHANGED);
  }
}

// A framed record is its length, that length's checksum, the payload, and the payload's checksum.
static const char *read_stretch(Reader *self, Stretch stretch, Stamp stamp, bool framed,
                                TF_TString *content) {
  if (self->error) return unreadable(self, self->error);
  struct timespec time = self->status.st_mtim;
  int64_t size = self->status.st_size, modified = time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
  REQUIRE(stamp.size < 0 || (stamp.size == size && (stamp.modified == modified || !stamp.modified)),
          CHANGED);
  int64_t length = stretch.length == -1 ? size : stretch.length;
  REQUIRE(stretch.start >= 0 && length >= framed * FRAMING && length <= size - stretch.start, CHANGED);
  length -= framed * FRAMING;
  uint8_t *payload = string_room(content, length);
  REQUIRE(payload, OUT_OF_MEMORY);
  struct {
    int64_t length;
    uint32_t of_length, of_payload;
  } frame;
  struct iovec parts[] = {{&frame, framed * HEADER}, {payload, length}, {&frame.of_payload, framed * 4}};
  TRY(read_parts(self, parts, 3, stretch.start));
  REQUIRE(!framed || (frame.length == length && frame.of_length == record_checksum((uint8_t *)&frame, 8) &&
                      frame.of_payload == record_checksum(payload, length)),
          "is corrupt (it fails its checksum)");
  return NULL;
}

static bool is_this_host(Bytes name) {
  char host[256] = {0};
  gethostname(host, sizeof(host) - 1);
  return name.size == strlen(host) && !memcmp(name.data, host, name.size);
}

static const char *read_stretches(Call *call) {
  const Tensor *paths = &call->inputs[0], *stretches = &call->inputs[1], *stamps = &call->inputs[2];
  const Tensor *host = &call->inputs[3], *framed = &call->inputs[4];
  int64_t count = paths->count;
  REQUIRE(stretches->count == 2 * count && stamps->count == 2 * count,
          "each path takes a stretch and a stamp");
  REQUIRE(host->count == 1 && framed->count == 1, "the host and the framing are one value each");
  TF_TString *contents = call_output(call, TF_STRING, 1, &count);
  TF_TString *notes = contents ? call_output(call, TF_STRING, 1, &count) : NULL;
  REQUIRE(notes, OUT_OF_MEMORY);

  bool at_home = is_this_host(string_at(host, 0));
  Reader reader = {.descriptor = -1};
  const char *problem = NULL;
  for (int64_t i = 0; i < count && problem != OUT_OF_MEMORY; i++) {
    Stamp stamp = ((const Stamp *)stamps->data)[i];
    if (!at_home) stamp.modified = 0;  // Another machine may have a copy of the file.
    if (!string_at(paths, i).size) continue;
    open_file(&reader, string_at(paths, i));
    problem = read_stretch(&reader, ((const Stretch *)stretches->data)[i], stamp,
                           *(const bool *)framed->data, &contents[i]);
    if (problem) {
      TF_StringCopy(&contents[i], "", 0);
      TF_StringCopy(&notes[i], problem, strlen(problem));
    }
  }
  if (reader.descriptor >= 0) close(reader.descriptor);
  return problem == OUT_OF_MEMORY ? problem : NULL;
}

REGISTER(read_stretches, .name = "TfextRead",
         .inputs = {"paths: string", "stretches: int64", "stamps: int64", "host: string",
                    "framed: bool"},
         .outputs = {"contents: string", "notes: string"})

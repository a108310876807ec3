// The op TfextRead: it checks its inputs, routes each range, and verifies frames. See read.h.
#include "read.h"

#include <ctype.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "crc.h"
#include "hook.h"

#define STALE "does not fit its index: the file has changed. Run `tfext index` on it" UNSKIPPABLE

void fail_read(Read *read, const char *note) {
  TF_StringCopy(read->content, "", 0);
  TF_StringCopy(read->note, note, strlen(note));
}

// Returns NULL, or the note for a TFRecord that is damaged or is not the indexed one.
static const char *check_record(const Read *read, Bytes payload, const uint8_t *header,
                                const uint8_t *footer) {
  uint64_t length;
  uint32_t length_checksum, payload_checksum;
  memcpy(&length, header, sizeof(length));
  memcpy(&length_checksum, header + sizeof(length), sizeof(length_checksum));
  memcpy(&payload_checksum, footer, sizeof(payload_checksum));
  REQUIRE(length == payload.size, STALE);
  REQUIRE(length_checksum == record_checksum(header, sizeof(length)), STALE);
  REQUIRE(payload_checksum == record_checksum(payload.data, payload.size),
          "is corrupt (it fails its checksum)");
  REQUIRE(payload_checksum == read->range.checksum, STALE);
  return NULL;
}

// Tar has no checksum of contents, so the index has one of a member's headers and first block.
static const char *check_member(const Read *read, Bytes content, uint8_t *header) {
  size_t header_length = read->range.header_length;
  size_t checked_length = MIN(content.size, CHECKED_CONTENT);
  memcpy(header + header_length, content.data, checked_length);
  REQUIRE(record_checksum(header, header_length + checked_length) == read->range.checksum, STALE);
  return NULL;
}

void check_frame(Read *read, uint8_t *header, const uint8_t *footer) {
  Bytes content = {(const uint8_t *)TF_StringGetDataPointer(read->content),
                   TF_StringGetSize(read->content)};
  const char *problem = NULL;
  if (read->framing == FRAMING_RECORD) problem = check_record(read, content, header, footer);
  if (read->framing == FRAMING_MEMBER) problem = check_member(read, content, header);
  if (problem) fail_read(read, problem);
}

// Python calls this with a range's bytes, frame included.
static void complete_read(Read *read, const uint8_t *data, int64_t size) {
  if (read->framing != FRAMING_PLAIN && size != read->range.length) {
    fail_read(read, STALE);
    return;
  }
  int64_t header_length = read->range.header_length;
  int64_t length = size - header_length - footer_length(read);
  uint8_t *header = malloc(header_length + CHECKED_CONTENT);
  uint8_t *content = header ? pooled_string_room(read->content, length) : NULL;
  if (content) {
    memcpy(header, data, header_length);
    memcpy(content, data + header_length, length);
    check_frame(read, header, data + header_length + length);
  } else {
    fail_read(read, "is too large for the memory" UNSKIPPABLE);
  }
  free(header);
}

// As ranges.py declares it. Python calls one of the two functions for each read.
typedef struct {
  Read *reads;
  int64_t count, in_flight;
  void (*complete)(Read *, const uint8_t *data, int64_t size);
  void (*fail)(Read *, const char *note);
  bool is_done, was_interrupted;
} StorageRequest;

static Hook storage = {PTHREAD_RWLOCK_INITIALIZER, NULL};

EXPORTED void tfext_use_storage(HookFunction *function) { set_hook(&storage, function); }

// Set in a forked child that cannot run its parent's datasets. Python then fails each read, and
// says why.
EXPORTED bool tfext_reads_only_in_python;

static void read_in_python(Read *reads, int64_t count, int64_t in_flight) {
  StorageRequest request = {reads, count, in_flight, complete_read, fail_read, false, false};
  if (call_hook(&storage, &request) && request.is_done) return;
  const char *note = "needs Python: call tfext.ops.load_kernels() in this process" UNSKIPPABLE;
  if (request.was_interrupted) {
    note = "was not read, because of Ctrl-C" UNSKIPPABLE;
    raise(SIGINT);  // No exception can leave a hook, so Python is made to raise it anew.
  }
  for (int64_t i = 0; i < count; i++) fail_read(&reads[i], note);
}

static bool is_url(Bytes path) {
  size_t scheme_length = 0;
  while (scheme_length < path.size && isalnum(path.data[scheme_length])) scheme_length++;
  return scheme_length && scheme_length + 3 <= path.size &&
         !memcmp(path.data + scheme_length, "://", 3);
}

static bool is_this_host(Bytes name) {
  char host[256] = {0};
  gethostname(host, sizeof(host) - 1);
  return name.size == strlen(host) && !memcmp(name.data, host, name.size);
}

// A range comes from an index, which may be damaged. No sum of a valid one's fields overflows.
static bool has_valid_range(const Read *read) {
  Range range = read->range;
  if (range.length == WHOLE_FILE)
    return read->framing == FRAMING_PLAIN && !range.start && !range.header_length;
  if (range.start < 0 || range.start >= INT64_MAX / 2) return false;
  if (range.length < 0 || range.length >= INT64_MAX / 2) return false;
  if (range.header_length < 0 || range.header_length > range.length - footer_length(read))
    return false;
  if (read->framing == FRAMING_RECORD) return range.header_length == RECORD_HEADER;
  return read->framing == FRAMING_MEMBER || range.header_length == 0;
}

static const char *read_ranges(Call *call) {
  const Tensor *paths = &call->inputs[0];
  const Tensor *packings = &call->inputs[1];
  const Tensor *ranges = &call->inputs[2];
  const Tensor *host = &call->inputs[3];  // The machine that stamped the files.
  const Tensor *options = &call->inputs[4];
  int64_t count = paths->count;
  REQUIRE(packings->count == count && ranges->count * sizeof(int64_t) == count * sizeof(Range),
          "each path takes a packing and a range");
  REQUIRE(host->count == 1 && options->count == 2, "it takes one host and two options");
  const int64_t framing = ((const int64_t *)options->data)[0];
  const int64_t in_flight = ((const int64_t *)options->data)[1];
  REQUIRE(framing >= FRAMING_PLAIN && framing <= FRAMING_MEMBER && in_flight > 0,
          "no such options");

  TF_TString *contents = call_output_pooled_strings(call, paths);
  REQUIRE(contents, OUT_OF_MEMORY);
  TF_TString *notes = call_output(call, TF_STRING, paths->rank, paths->dims);
  REQUIRE(notes, OUT_OF_MEMORY);
  Read *reads = call_buffer(call, count, sizeof(Read));
  REQUIRE(reads, OUT_OF_MEMORY);

  // The disk's reads fill the array from the front, and Python's from the back.
  int64_t disk_end = 0;
  int64_t python_start = count;
  bool was_stamped_here = is_this_host(string_at(host, 0));
  for (int64_t i = 0; i < count; i++) {
    Read read = {.path = string_at(paths, i),
                 .packing = string_at(packings, i),
                 .range = ((const Range *)ranges->data)[i],
                 .framing = framing,
                 .content = &contents[i],
                 .note = &notes[i]};
    if (!read.path.size || !read.range.length) continue;
    bool is_local = !is_url(read.path);
    // This machine may have a copy of the file, with another modification time.
    if (is_local && !was_stamped_here) read.range.file_version = 0;
    if (!has_valid_range(&read))
      fail_read(&read, STALE);
    else if (is_local && !read.packing.size && !tfext_reads_only_in_python)
      reads[disk_end++] = read;
    else
      reads[--python_start] = read;
  }
  if (disk_end) read_from_disk(reads, disk_end, in_flight);
  if (python_start < count) read_in_python(reads + python_start, count - python_start, in_flight);
  return NULL;
}

REGISTER(read_ranges, .name = "TfextRead",
         .inputs = {"paths: string", "packings: string", "ranges: int64", "host: string",
                    "options: int64"},
         .outputs = {"contents: string", "notes: string"})

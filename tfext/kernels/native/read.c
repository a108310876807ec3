#include "read.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "crc.h"
#include "hook.h"

enum { RECORD_HEAD = 12 };
#define STALE "does not fit its index: the file has changed. Run `tfext index` on it" UNSKIPPABLE

void refuse(Item *item, const char *note) {
  TF_StringCopy(item->content, "", 0);
  TF_StringCopy(item->note, note, strlen(note));
}

// A record is its length, that length's checksum, the payload, and the payload's checksum.
static const char *check_record(const Item *item, Bytes payload, const uint8_t *head,
                                const uint8_t *tail) {
  uint64_t length;
  uint32_t of_length, of_payload;
  memcpy(&length, head, 8), memcpy(&of_length, head + 8, 4), memcpy(&of_payload, tail, 4);
  REQUIRE(length == payload.size && of_length == record_checksum(head, 8), STALE);
  REQUIRE(of_payload == record_checksum(payload.data, payload.size),
          "is corrupt (it fails its checksum)");
  return of_payload == item->range.check ? NULL : STALE;
}

// A tar member is known by its headers and its first block.
static const char *check_member(const Item *item, Bytes content, uint8_t *head) {
  size_t first = MIN(content.size, CHECKED_CONTENT);
  memcpy(head + item->range.head, content.data, first);
  return record_checksum(head, item->range.head + first) == item->range.check ? NULL : STALE;
}

void check_frame(Item *item, uint8_t *head, const uint8_t *tail) {
  Bytes content = {(const uint8_t *)TF_StringGetDataPointer(item->content),
                   TF_StringGetSize(item->content)};
  const char *problem = item->framing == RECORD   ? check_record(item, content, head, tail)
                        : item->framing == MEMBER ? check_member(item, content, head)
                                                  : NULL;
  if (problem) refuse(item, problem);
}

// Takes a range's bytes from Python.
static void deliver(Item *item, const uint8_t *data, int64_t size) {
  int64_t head = item->range.head, length = size - head - tail_of(item);
  if (item->framing != PLAIN && size != item->range.length) return refuse(item, STALE);
  uint8_t *frame = malloc(head + CHECKED_CONTENT);
  uint8_t *content = frame ? string_room(item->content, length) : NULL;
  if (content) {
    memcpy(frame, data, head), memcpy(content, data + head, length);
    check_frame(item, frame, data + head + length);
  } else {
    refuse(item, "is too large for the memory" UNSKIPPABLE);
  }
  free(frame);
}

typedef struct {
  Item *items;
  int64_t count, in_flight;
  void (*deliver)(Item *, const uint8_t *data, int64_t size);
  void (*refuse)(Item *, const char *note);
  bool is_answered;
} Question;

static Hook storage = {PTHREAD_RWLOCK_INITIALIZER, NULL};

EXPORTED void tfext_use_storage(void (*answer)(void *)) { set_hook(&storage, answer); }

static void read_in_python(Item *items, int64_t count, int64_t in_flight) {
  Question question = {items, count, in_flight, deliver, refuse, false};
  if (call_hook(&storage, &question) && question.is_answered) return;
  for (int64_t i = 0; i < count; i++)
    refuse(&items[i], "needs Python: call tfext.ops.load_kernels() in this process" UNSKIPPABLE);
}

static bool is_url(Bytes path) {
  size_t scheme = 0;
  while (scheme < path.size && isalnum(path.data[scheme])) scheme++;
  return scheme && scheme + 3 <= path.size && !memcmp(path.data + scheme, "://", 3);
}

static bool is_this_host(Bytes name) {
  char host[256] = {0};
  gethostname(host, sizeof(host) - 1);
  return name.size == strlen(host) && !memcmp(name.data, host, name.size);
}

static bool makes_sense(const Item *item) {
  Range range = item->range;
  if (range.length == -1) return item->framing == PLAIN && !range.start && !range.head;
  bool has_its_head = item->framing == MEMBER ? range.head >= 0
                                              : range.head == RECORD_HEAD * (item->framing == RECORD);
  return range.start >= 0 && range.start < INT64_MAX / 2 && range.length >= 0 &&
         range.length < INT64_MAX / 2 && has_its_head && range.head <= range.length - tail_of(item);
}

static const char *read_ranges(Call *call) {
  const Tensor *paths = &call->inputs[0], *packings = &call->inputs[1], *ranges = &call->inputs[2];
  const Tensor *host = &call->inputs[3], *options = &call->inputs[4];
  int64_t count = paths->count;
  REQUIRE(packings->count == count && ranges->count * sizeof(int64_t) == count * sizeof(Range),
          "each path takes a packing and a range");
  REQUIRE(host->count == 1 && options->count == 2, "it takes one host and two options");
  const int64_t framing = ((const int64_t *)options->data)[0];
  const int64_t in_flight = ((const int64_t *)options->data)[1];
  REQUIRE(framing >= PLAIN && framing <= MEMBER && in_flight > 0, "no such options");
  TF_TString *contents = call_output(call, TF_STRING, paths->rank, paths->dims);
  TF_TString *notes = contents ? call_output(call, TF_STRING, paths->rank, paths->dims) : NULL;
  Item *items = notes ? call_buffer(call, count, sizeof(Item)) : NULL;
  REQUIRE(items, OUT_OF_MEMORY);

  // The disk's go to the front, and Python's to the back.
  bool at_home = is_this_host(string_at(host, 0));
  int64_t local = 0, foreign = 0;
  for (int64_t i = 0; i < count; i++) {
    Item item = {string_at(paths, i), string_at(packings, i), ((const Range *)ranges->data)[i],
                 framing, &contents[i], &notes[i]};
    if (!item.path.size || !item.range.length) continue;
    bool is_remote = is_url(item.path);
    if (!at_home && !is_remote) item.range.version = 0;  // Another machine may have a copy.
    if (!makes_sense(&item))
      refuse(&item, STALE);
    else
      items[is_remote || item.packing.size ? count - ++foreign : local++] = item;
  }
  if (local) read_from_disk(items, local, in_flight);
  if (foreign) read_in_python(items + count - foreign, foreign, in_flight);
  return NULL;
}

REGISTER(read_ranges, .name = "TfextRead",
         .inputs = {"paths: string", "packings: string", "ranges: int64", "host: string",
                    "options: int64"},
         .outputs = {"contents: string", "notes: string"})

// TfextFeature reads one feature from each of many serialised tf.train.Examples,
// TfextFindString locates one without copying it, and TfextCountFeatures counts their features. A
// record that is malformed, or has the feature as another kind, is reported in the outputs and does
// not throw.
#include <string.h>

#include "kernel.h"

// How a record stores a feature, as in stock/features.py. The last three are a Feature's fields.
enum { MALFORMED = -2, ABSENT = -1, NO_KIND = 0, BYTES = 1, FLOATS = 2, INTS = 3 };
// The wire types of protocol buffers.
enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5 };

typedef struct {
  uint64_t number, wire_type, value;
  Bytes content;
} Field;

// Collects values of one kind. Those beyond `room` are only counted.
typedef struct {
  int kind;
  void *out;
  int64_t count, room;
  Bytes last_string;
} Sink;

// These two read from the start of `*rest` and move past it. False if the data is malformed.
static bool take_varint(Bytes *rest, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 70 && rest->size; shift += 7) {
    uint8_t byte = (rest->size--, *rest->data++);
    *value |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return true;
  }
  return false;
}

static bool take_field(Bytes *rest, Field *field) {
  uint64_t tag;
  if (!take_varint(rest, &tag)) return false;
  *field = (Field){.number = tag >> 3, .wire_type = tag & 7};
  if (field->wire_type == VARINT) return field->number && take_varint(rest, &field->value);
  uint64_t size = field->wire_type == FIXED64 ? 8 : field->wire_type == FIXED32 ? 4 : UINT64_MAX;
  if ((field->wire_type == SIZED && !take_varint(rest, &size)) || size > rest->size) return false;
  field->content = (Bytes){rest->data, size};
  rest->data += size;
  rest->size -= size;
  return field->number;
}

// Runs the statement after it for each field of a message. At a bad one it returns MALFORMED.
#define EACH_FIELD(field, message)                     \
  for (Bytes rest_ = message; rest_.size;)             \
    if (!take_field(&rest_, &field)) return MALFORMED; \
    else

// Finds the last value under `key` in the map that is the record's field `section`. Returns NO_KIND
// if there is one, and otherwise ABSENT or MALFORMED.
static int find_feature(Bytes record, uint64_t section, Bytes key, Bytes *value) {
  int found = ABSENT;
  Field map, entry, part;
  EACH_FIELD(map, record) {
    if (map.number != section) continue;
    if (map.wire_type != SIZED) return MALFORMED;
    EACH_FIELD(entry, map.content) {
      if (entry.number != 1 || entry.wire_type != SIZED) return MALFORMED;
      Bytes parts[3] = {0};
      EACH_FIELD(part, entry.content) parts[part.number <= 2 ? part.number : 0] = part.content;
      if (parts[1].size == key.size && (!key.size || !memcmp(parts[1].data, key.data, key.size))) {
        found = NO_KIND;
        *value = parts[2];
      }
    }
  }
  return found;
}

static void add_int(Sink *sink, uint64_t value) {
  if (sink->count < sink->room) ((int64_t *)sink->out)[sink->count] = value;
  sink->count++;
}

// Returns a Feature's kind. If that is the sink's kind, it adds the values to the sink.
static int read_values(Bytes feature, Sink *sink) {
  Field list, item;
  if (!feature.size) return NO_KIND;
  if (!take_field(&feature, &list) || list.wire_type != SIZED || list.number > INTS)
    return MALFORMED;
  if ((int)list.number != sink->kind) return list.number;
  EACH_FIELD(item, list.content) {
    Bytes content = item.content;
    int64_t left = sink->room - sink->count;
    uint64_t unpacked = sink->kind == FLOATS ? FIXED32 : sink->kind == INTS ? VARINT : SIZED;
    if (item.number != 1 || (item.wire_type != SIZED && item.wire_type != unpacked))
      return MALFORMED;
    if (sink->kind == BYTES) {
      if (left > 0)
        TF_StringCopy((TF_TString *)sink->out + sink->count, (const char *)content.data,
                      content.size);
      sink->last_string = content;
      sink->count++;
    } else if (sink->kind == FLOATS) {
      if (content.size % 4) return MALFORMED;
      if (left > 0)
        memcpy((float *)sink->out + sink->count, content.data, MIN(content.size, 4 * (size_t)left));
      sink->count += content.size / 4;
    } else {
      if (item.wire_type == VARINT) add_int(sink, item.value);
      for (uint64_t value; content.size; add_int(sink, value))
        if (!take_varint(&content, &value)) return MALFORMED;
    }
  }
  return sink->kind;
}

// With `steps` it reads a SequenceExample's feature list, and joins the values of all its steps.
static int read_feature(Bytes record, Bytes key, bool steps, Sink *sink) {
  Bytes value = {0};
  int kind = find_feature(record, 1 + steps, key, &value);
  if (kind != NO_KIND) return kind;
  if (!steps) return read_values(value, sink);
  Field step;
  EACH_FIELD(step, value) {
    kind = read_values(step.content, sink);
    if (kind != NO_KIND && kind != sink->kind) return kind;
  }
  return sink->kind;
}

// With a `width`, each record's values are cut or padded to it. With 0 they lie end to end. The
// records are read twice: first to count the values, and then to copy them.
static const char *feature(Call *call) {
  const Tensor *records = &call->inputs[0], *like = &call->inputs[4];
  for (int i = 1; i < 4; i++) REQUIRE(call->inputs[i].count == 1, "an option is not one value");
  Bytes key = string_at(&call->inputs[1], 0);
  int64_t width = *(const int32_t *)call->inputs[2].data, count = records->count, total = 0;
  bool steps = *(const bool *)call->inputs[3].data;
  REQUIRE(width >= 0, "the width is negative");
  int wanted = like->type == TF_STRING ? BYTES : like->type == TF_FLOAT ? FLOATS : INTS;

  int32_t *kinds = call_output(call, TF_INT32, 1, &count);
  int32_t *lengths = kinds ? call_output(call, TF_INT32, 1, &count) : NULL;
  REQUIRE(lengths, OUT_OF_MEMORY);
  for (int64_t i = 0; i < count; i++) {
    Sink counter = {.kind = wanted};
    kinds[i] = read_feature(string_at(records, i), key, steps, &counter);
    total += lengths[i] = kinds[i] == wanted ? MIN(counter.count, INT32_MAX) : 0;
  }
  uint8_t *out = width ? call_output(call, like->type, 2, (int64_t[]){count, width})
                       : call_output(call, like->type, 1, &total);
  REQUIRE(out, OUT_OF_MEMORY);
  memset(out, 0, count * width * like->item_bytes);
  size_t item_bytes = wanted == BYTES ? sizeof(TF_TString) : like->item_bytes;
  for (int64_t i = 0; i < count; i++) {
    Sink sink = {.kind = wanted, .out = out, .room = width ? width : lengths[i]};
    if (lengths[i]) read_feature(string_at(records, i), key, steps, &sink);
    out += sink.room * item_bytes;
  }
  return NULL;
}

// Like `feature` for one string, but it only says where in its record that lies: (start, size).
static const char *find_string(Call *call) {
  const Tensor *records = &call->inputs[0];
  REQUIRE(call->inputs[1].count == 1, "it takes one key");
  int64_t count = records->count;
  int32_t *kinds = call_output(call, TF_INT32, 1, &count);
  int32_t *lengths = kinds ? call_output(call, TF_INT32, 1, &count) : NULL;
  int32_t *spans = lengths ? call_output(call, TF_INT32, 2, (int64_t[]){count, 2}) : NULL;
  REQUIRE(spans, OUT_OF_MEMORY);
  for (int64_t i = 0; i < count; i++) {
    Bytes record = string_at(records, i);
    Sink sink = {.kind = BYTES, .last_string = {record.data, 0}};
    bool is_too_long = record.size > INT32_MAX;  // For a protocol buffer.
    kinds[i] =
        is_too_long ? MALFORMED : read_feature(record, string_at(&call->inputs[1], 0), false, &sink);
    lengths[i] = kinds[i] == BYTES ? sink.count : 0;
    spans[2 * i] = sink.last_string.data - record.data;
    spans[2 * i + 1] = sink.last_string.size;
  }
  return NULL;
}

static int count_entries(Bytes record) {
  int count = 0;
  Field map, entry;
  EACH_FIELD(map, record) {
    if (map.number > 2) continue;
    EACH_FIELD(entry, map.content) count++;
  }
  return count;
}

static const char *count_features(Call *call) {
  const Tensor *records = &call->inputs[0];
  int32_t *counts = call_output(call, TF_INT32, 1, &records->count);
  REQUIRE(counts, OUT_OF_MEMORY);
  for (int64_t i = 0; i < records->count; i++) counts[i] = count_entries(string_at(records, i));
  return NULL;
}

REGISTER(count_features, .name = "TfextCountFeatures", .inputs = {"records: string"},
         .outputs = {"counts: int32"})
REGISTER(find_string, .name = "TfextFindString", .inputs = {"records: string", "key: string"},
         .outputs = {"kinds: int32", "lengths: int32", "spans: int32"})
REGISTER(feature, .name = "TfextFeature", .attrs = {"T: {string, float, int64}"},
         .inputs = {"records: string", "key: string", "width: int32", "steps: bool", "like: T"},
         .outputs = {"kinds: int32", "lengths: int32", "values: T"})

// The pixel loops behind panoptic targets, which paint.py explains. A map is treated as runs of
// equal ids, so only finding and painting the runs touches every pixel, however many instances
// there are.
#include <string.h>

#include "kernel.h"

INLINE int32_t count_changes(const int32_t *ids, int64_t length) {
  int32_t count = 0;
  for (int64_t i = 1; i < length; i++) count += ids[i] != ids[i - 1];
  return count;
}

VECTORISED static int64_t count_runs(const int32_t *ids, int64_t height, int64_t width) {
  int64_t count = height;
  for (int64_t y = 0; y < height; y++) count += count_changes(ids + y * width, width);
  return count;
}

VECTORISED static void list_runs(const int32_t *ids, int64_t height, int64_t width,
                                 int32_t *starts) {
  enum { BLOCK = 32 };  // Most blocks hold no change, which one vector comparison shows.
  for (int64_t row = 0; row < height * width; row += width) {
    *starts++ = row;
    for (int64_t block = row + 1, end = row + width; block < end; block += BLOCK) {
      if (block + BLOCK <= end && !count_changes(ids + block - 1, BLOCK + 1)) continue;
      for (int64_t i = block; i < MIN(block + BLOCK, end); i++)
        if (ids[i] != ids[i - 1]) *starts++ = i;
    }
  }
}

static const char *find_runs(Call *call) {
  const Tensor *maps = &call->inputs[0];
  REQUIRE(maps->rank == 3 && maps->count > 0, "the maps must be NxHxW and not empty");
  REQUIRE(maps->count <= INT32_MAX, "the maps have too many pixels");
  int64_t width = maps->dims[2], rows = maps->count / width;
  int64_t count = count_runs(maps->data, rows, width);
  int32_t *starts = call_output(call, TF_INT32, 1, &count);
  REQUIRE(starts, OUT_OF_MEMORY);
  list_runs(maps->data, rows, width, starts);
  return NULL;
}

VECTORISED static void paint_words(int32_t value, int64_t length, int32_t *out) {
  for (int64_t i = 0; i < length; i++) out[i] = value;
}

// Writes the offsets to one point from consecutive pixels of a row. (dy, dx) is the first pixel's.
VECTORISED static void paint_offset_run(float dy, int32_t dx, int32_t length, float *out) {
  for (int32_t i = 0; i < length; i++, out += 2) {
    out[0] = dy;
    out[1] = dx - i;
  }
}

// Checks that the runs cover the maps in order, and that each has one of `num_segments`.
static const char *check_runs(const Call *call, int64_t num_segments) {
  const Tensor *shape = &call->inputs[0], *bounds = &call->inputs[1], *segments = &call->inputs[2];
  REQUIRE(shape->count == 3 && bounds->count == segments->count + 1, "the runs are malformed");
  const int32_t *size = shape->data, *bound = bounds->data, *segment = segments->data;
  REQUIRE(size[0] > 0 && size[1] > 0 && size[2] > 0, "the maps are empty");
  REQUIRE(bound[0] == 0 && bound[segments->count] == (double)size[0] * size[1] * size[2],
          "the runs do not cover the maps");
  for (int64_t run = 0; run < segments->count; run++)
    REQUIRE(bound[run] < bound[run + 1] && segment[run] >= 0 && segment[run] < num_segments,
            "the runs are malformed");
  return NULL;
}

static const char *paint_values(Call *call) {
  const int32_t *size = call->inputs[0].data, *bound = call->inputs[1].data;
  const int32_t *segment = call->inputs[2].data;
  const Tensor *values = &call->inputs[3];
  const char *problem = check_runs(call, values->count);
  if (problem) return problem;
  void *out = call_output(call, values->type, 3, (int64_t[]){size[0], size[1], size[2]});
  REQUIRE(out, OUT_OF_MEMORY);
  for (int64_t run = 0; run < call->inputs[2].count; run++) {
    int64_t start = bound[run], length = bound[run + 1] - start;
    if (values->item_bytes == 1)
      memset((uint8_t *)out + start, ((const uint8_t *)values->data)[segment[run]], length);
    else
      paint_words(((const int32_t *)values->data)[segment[run]], length, (int32_t *)out + start);
  }
  return NULL;
}

static const char *paint_offsets(Call *call) {
  const int32_t *size = call->inputs[0].data, *bound = call->inputs[1].data;
  const int32_t *segment = call->inputs[2].data, *points = call->inputs[3].data;
  const char *problem = check_runs(call, call->inputs[3].count / 2);
  if (problem) return problem;
  float *out = call_output(call, TF_FLOAT, 4, (int64_t[]){size[0], size[1], size[2], 2});
  REQUIRE(out, OUT_OF_MEMORY);
  for (int64_t run = 0; run < call->inputs[2].count; run++) {
    int64_t start = bound[run], length = bound[run + 1] - start;
    const int32_t *point = points + 2 * (int64_t)segment[run];
    if (point[0] < 0 || point[1] < 0)
      memset(out + 2 * start, 0, 2 * length * sizeof(float));
    else
      paint_offset_run(point[0] - bound[run] / size[2] % size[1], point[1] - bound[run] % size[2],
                       length, out + 2 * start);
  }
  return NULL;
}

VECTORISED static void keep_maximum(const float *restrict values, int64_t length,
                                    float *restrict out) {
  for (int64_t i = 0; i < length; i++) out[i] = MAX(out[i], values[i]);
}

static const char *stamp(Call *call) {
  const Tensor *shape = &call->inputs[0], *centres = &call->inputs[1], *pattern = &call->inputs[2];
  REQUIRE(shape->count == 3 && centres->count % 3 == 0, "the shape and each centre take 3 numbers");
  REQUIRE(pattern->rank == 2 && pattern->dims[0] == pattern->dims[1], "the pattern must be square");
  const int32_t *size = shape->data, *centre = centres->data;
  int64_t count = size[0], height = size[1], width = size[2], side = pattern->dims[0];
  REQUIRE(count > 0 && height > 0 && width > 0, "the maps are empty");
  float *out = call_output(call, TF_FLOAT, 3, (int64_t[]){count, height, width});
  REQUIRE(out, OUT_OF_MEMORY);
  memset(out, 0, count * height * width * sizeof(float));
  for (int64_t left = centres->count; left; left -= 3, centre += 3) {
    REQUIRE(centre[0] >= 0 && centre[0] < count, "a centre is in no map");
    int64_t top = centre[1] - side / 2, left_edge = centre[2] - side / 2;
    int64_t x = MAX(left_edge, 0), length = MIN(left_edge + side, width) - x;
    for (int64_t y = MAX(top, 0); length > 0 && y < MIN(top + side, height); y++)
      keep_maximum((const float *)pattern->data + (y - top) * side + x - left_edge, length,
                   out + (centre[0] * height + y) * width + x);
  }
  return NULL;
}

REGISTER(find_runs, .name = "TfextFindRuns", .inputs = {"maps: int32"},
         .outputs = {"starts: int32"})
REGISTER(paint_values, .name = "TfextPaintValues", .attrs = {"T: {bool, float, int32}"},
         .inputs = {"shape: int32", "bounds: int32", "segments: int32", "values: T"},
         .outputs = {"painted: T"})
REGISTER(paint_offsets, .name = "TfextPaintOffsets",
         .inputs = {"shape: int32", "bounds: int32", "segments: int32", "points: int32"},
         .outputs = {"painted: float"})
REGISTER(stamp, .name = "TfextStamp", .inputs = {"shape: int32", "places: int32", "pattern: float"},
         .outputs = {"stamped: float"})

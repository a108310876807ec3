// TfextAugment: runs a program of colour steps and warps on each frame. Steps that map level to
// level are composed into one table, so that a run of them costs a single pass.
#include "augment.h"

#include <math.h>
#include <string.h>

#include "rows.h"
#include "warp.h"

typedef struct {
  Call *call;
  Frame frame;          // As it is so far, but for the tables.
  uint8_t *buffers[2];  // Each has room for a frame.
  bool has_tables;
  Tables tables;
} Machine;

// Where a step may write. One that takes each pixel on its own may do so in place.
static uint8_t *target(const Machine *self, bool in_place) {
  bool is_first = self->frame.data == self->buffers[0];
  bool is_ours = is_first || self->frame.data == self->buffers[1];
  return in_place && is_ours ? self->frame.data : self->buffers[is_first];
}

// Runs a step that writes to `out`.
#define STEP(in_place, step)                  \
  do {                                        \
    uint8_t *out = target(self, in_place);    \
    step;                                     \
    self->frame.data = out;                   \
  } while (0)

static void flush_tables(Machine *self) {
  if (self->has_tables) STEP(true, apply_tables(self->frame, self->tables, out));
  self->has_tables = false;
}

static void stretch(const int64_t *counts, uint8_t *table) {
  int low = 0, high = 255;
  while (!counts[low]) low++;
  while (!counts[high]) high--;
  double scale = high > low ? 255.0 / (high - low) : 1, offset = high > low ? -low * scale : 0;
  for (int level = 0; level < 256; level++) table[level] = CLAMP((int)(level * scale + offset), 0, 255);
}

static void equalize(const int64_t *counts, int64_t total, uint8_t *table) {
  int high = 255;
  while (!counts[high]) high--;
  int64_t step = (total - counts[high]) / 255, below = step / 2;
  for (int level = 0; level < 256; below += counts[level++])
    table[level] = step ? MIN(below / step, 255) : level;
}

static int base_level(const double *values) { return CLAMP(values[1], 0, 255); }

// The steps up to POSTERIZE, which are faster than a look-up in a table.
static void map_levels(Frame frame, Code code, const double *values, uint8_t *out) {
  switch (code) {
    case BLEND: blend_with_level(frame, base_level(values), values[0], out); break;
    case SOLARIZE: solarize(frame, CLAMP(ceil(values[0]), 0, 256), out); break;
    case SOLARIZE_ADD: add_to_dark(frame, CLAMP(floor(values[0]), -255, 255), out); break;
    default: keep_bits(frame, -(1 << (8 - (int)CLAMP(values[0], 0, 8))), out);
  }
}

static void compose_table(Machine *self, Code code, const uint8_t *given) {
  int64_t stored[3][256];
  if (code == AUTOCONTRAST || code == EQUALIZE) count_levels(self->frame, stored);
  for (int channel = 0; channel < self->frame.channels; channel++) {
    uint8_t *so_far = self->tables[channel], next[256];
    for (int level = 0; level < 256 && !self->has_tables; level++) so_far[level] = level;
    if (code == AUTOCONTRAST || code == EQUALIZE) {
      int64_t counts[256] = {0};
      for (int level = 0; level < 256; level++) counts[so_far[level]] += stored[channel][level];
      if (code == EQUALIZE)
        equalize(counts, self->frame.height * self->frame.width, next);
      else
        stretch(counts, next);
    } else {
      memcpy(next, given + 256 * channel, sizeof(next));
    }
    for (int level = 0; level < 256; level++) so_far[level] = next[so_far[level]];
  }
  self->has_tables = true;
}

static void cut_out(Frame frame, const double *box, const uint8_t *fill, uint8_t *out) {
  size_t bytes = frame.channels * TF_DataTypeSize(frame.type);
  int64_t left = CLAMP(round(box[1]), 0, frame.width), right = CLAMP(round(box[3]), left, frame.width);
  if (out != frame.data) memcpy(out, frame.data, frame.height * frame.width * bytes);
  for (int64_t y = CLAMP(round(box[0]), 0, frame.height); y < MIN(round(box[2]), frame.height); y++)
    repeat_pixel(fill, bytes, right - left, out + (y * frame.width + left) * bytes);
}

static const char *move_pixels(Machine *self, Code code, const double *values) {
  Frame frame = self->frame;
  if (code == WARP) {
    Warp how = {.size = {frame.height, frame.width}, .bilinear = values[6] != 0};
    memcpy(how.matrix, values, 6 * sizeof(double));
    STEP(false, TRY(warp(self->call, frame, &how, values + 7, out)));
    return NULL;
  }
  const uint8_t *fill = pixel_of(self->call, frame, values + 7);
  REQUIRE(fill, OUT_OF_MEMORY);
  STEP(true, cut_out(frame, values, fill, out));
  return NULL;
}

static const char *recolour(Machine *self, Code code, const double *values, const Tensor *tables) {
  REQUIRE((self->frame.type == TF_UINT8 || self->frame.type == TF_FLOAT) &&
              (self->frame.channels == 1 || self->frame.channels == 3),
          "colours are changed in grey or RGB, of uint8 or float32");
  REQUIRE(fabs(values[0]) <= (code == BLUR ? MAX_SIGMA : code == HUE ? 1 : 1e4) &&
              (code == BLEND || fabs(values[1]) + fabs(values[2]) + fabs(values[3]) + fabs(values[4]) <= 4) &&
              (code != BLUR || values[0] >= 0) &&
              (code != TABLE || (values[0] >= 0 && (values[0] + 1) * sizeof(Tables) <= tables->count)),
          "a colour step has a value out of range");
  if (self->frame.type == TF_FLOAT) {
    STEP(false, floats_to_bytes((const float *)self->frame.data, count_of(self->frame), out));
    self->frame.type = TF_UINT8;
  }
  if (code <= POSTERIZE) {
    if (self->has_tables)
      map_levels((Frame){(uint8_t *)self->tables, 3, 256, 1, TF_UINT8}, code, values,
                 (uint8_t *)self->tables);
    else
      STEP(true, map_levels(self->frame, code, values, out));
    return NULL;
  }
  if (code <= TABLE) {
    size_t offset = code == TABLE ? (size_t)values[0] * sizeof(Tables) : 0;
    compose_table(self, code, offset ? (const uint8_t *)tables->data + offset : tables->data);
    return NULL;
  }
  flush_tables(self);
  Frame frame = self->frame;
  if (code == CONTRAST) STEP(true, blend_with_level(frame, mean_luma(frame), values[0], out));
  if (code == SATURATION && frame.channels == 3) STEP(true, saturate(frame, values[0], values + 1, out));
  if (code == HUE && frame.channels == 3) STEP(true, shift_hue(frame, values[0], out));
  if (code == HSV) STEP(true, scale_hsv(frame, values[0], values[1], values[2], out));
  if (code == SHARPNESS) STEP(false, sharpen(frame, values[0], values[1], out));
  if (code == BLUR) STEP(false, REQUIRE(blur(self->call, frame, values[0], out), OUT_OF_MEMORY));
  return NULL;
}

// Colour steps leave a float frame as bytes, until a step that needs its fractions, or the end.
static void restore_type(Machine *self, TF_DataType type) {
  flush_tables(self);
  if (self->frame.type != type)
    STEP(false, bytes_to_floats(self->frame.data, count_of(self->frame), (float *)out));
  self->frame.type = type;
}

static const char *augment(Call *call) {
  const Tensor *frames = &call->inputs[0], *program = &call->inputs[1], *tables = &call->inputs[2];
  REQUIRE(frames->rank >= 3, "the frames must be HxWxC");
  REQUIRE(program->count % (1 + NUM_VALUES) == 0, "the program has the wrong length");
  const int64_t *dims = frames->dims + frames->rank - 3;
  REQUIRE(dims[0] <= INT32_MAX && dims[1] <= INT32_MAX, "the frames are too large");
  const Instruction *first = program->data, *end = first + program->count / (1 + NUM_VALUES);
  for (int64_t i = 0; i < program->count; i++)
    REQUIRE(fabs(((const double *)program->data)[i]) < 1e18, "the program holds no number");
  uint8_t *result = call_output(call, frames->type, frames->rank, frames->dims);
  REQUIRE(result, OUT_OF_MEMORY);
  if (!frames->count) return NULL;
  size_t frame_bytes = dims[0] * dims[1] * dims[2] * frames->item_bytes;
  uint8_t *spare = call_buffer(call, frame_bytes, 1);
  REQUIRE(spare, OUT_OF_MEMORY);

  for (size_t at = 0; at < frames->count * frames->item_bytes; at += frame_bytes) {
    Frame frame = {(uint8_t *)frames->data + at, dims[0], dims[1], dims[2], frames->type};
    Machine self = {.call = call, .frame = frame, .buffers = {result + at, spare}};
    for (const Instruction *step = first; step < end; step++) {
      REQUIRE(step->code >= 0 && step->code < NUM_CODES, "no such step");
      Code code = step->code;
      if (code == CUTOUT || code == WARP) {
        restore_type(&self, frames->type);
        TRY(move_pixels(&self, code, step->values));
      } else if (code != NOTHING) {
        TRY(recolour(&self, code, step->values, tables));
      }
    }
    restore_type(&self, frames->type);
    if (self.frame.data != result + at) memcpy(result + at, self.frame.data, frame_bytes);
  }
  return NULL;
}

REGISTER(augment, .name = "TfextAugment", .attrs = {FRAME_TYPES},
         .inputs = {"frames: T", "program: double", "tables: uint8"}, .outputs = {"augmented: T"})

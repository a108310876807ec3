// TfextAugment runs a program of colour steps and warps on each frame. Steps that map each pixel
// value to another are composed into one lookup table, so that a run of them costs a single pass.
#include "augment.h"

#include <math.h>
#include <string.h>

#include "rows.h"
#include "warp.h"

// A frame that is part of the way through its program.
typedef struct {
  Call *call;
  Frame frame;          // The result so far, before the pending tables.
  uint8_t *buffers[2];  // Each has room for a frame.
  bool has_tables;
  LookupTables tables;
} ProgramState;

// Returns the buffer to which a step may write. A step that treats each pixel on its own may work
// in place, but never in the input tensor.
static uint8_t *output_buffer(const ProgramState *self, bool in_place) {
  bool is_first = self->frame.data == self->buffers[0];
  bool is_ours = is_first || self->frame.data == self->buffers[1];
  return in_place && is_ours ? self->frame.data : self->buffers[is_first];
}

// Runs a statement that writes to `out`, and makes that the current frame.
#define STEP(in_place, step)                  \
  do {                                        \
    uint8_t *out = output_buffer(self, in_place);    \
    step;                                     \
    self->frame.data = out;                   \
  } while (0)

// Applies the lookup tables that have been composed so far.
static void flush_tables(ProgramState *self) {
  if (self->has_tables) STEP(true, apply_tables(self->frame, self->tables, out));
  self->has_tables = false;
}

// These two make a channel's lookup table from its histogram, as Pillow's ImageOps do.
static void autocontrast(const int64_t *counts, uint8_t *table) {
  int low = 0, high = 255;
  while (!counts[low]) low++;
  while (!counts[high]) high--;
  double scale = high > low ? 255.0 / (high - low) : 1, offset = high > low ? -low * scale : 0;
  for (int value = 0; value < 256; value++)
    table[value] = CLAMP((int)(value * scale + offset), 0, 255);
}

static void equalize(const int64_t *counts, int64_t total, uint8_t *table) {
  int high = 255;
  while (!counts[high]) high--;
  int64_t step = (total - counts[high]) / 255, below = step / 2;
  for (int value = 0; value < 256; below += counts[value++])
    table[value] = step ? MIN(below / step, 255) : value;
}

static int base_value(const double *values) { return CLAMP(values[1], 0, 255); }

// Runs one of the steps up to POSTERIZE, whose arithmetic is faster than a lookup table.
static void map_values(Frame frame, Code code, const double *values, uint8_t *out) {
  switch (code) {
    case BLEND: blend_with_constant(frame, base_value(values), values[0], out); break;
    case SOLARIZE: solarize(frame, CLAMP(ceil(values[0]), 0, 256), out); break;
    case SOLARIZE_ADD: add_to_dark(frame, CLAMP(floor(values[0]), -255, 255), out); break;
    default: keep_bits(frame, -(1 << (8 - (int)CLAMP(values[0], 0, 8))), out);
  }
}

// Adds an AUTOCONTRAST, EQUALIZE or TABLE step to the pending lookup tables.
static void compose_table(ProgramState *self, Code code, const uint8_t *step_tables) {
  int64_t histograms[3][256];
  if (code == AUTOCONTRAST || code == EQUALIZE) count_values(self->frame, histograms);
  for (int channel = 0; channel < self->frame.channels; channel++) {
    uint8_t *so_far = self->tables[channel], next[256];
    for (int value = 0; value < 256 && !self->has_tables; value++) so_far[value] = value;
    if (code == AUTOCONTRAST || code == EQUALIZE) {
      int64_t counts[256] = {0};
      for (int value = 0; value < 256; value++) counts[so_far[value]] += histograms[channel][value];
      if (code == EQUALIZE)
        equalize(counts, self->frame.height * self->frame.width, next);
      else
        autocontrast(counts, next);
    } else {
      memcpy(next, step_tables + 256 * channel, sizeof(next));
    }
    for (int value = 0; value < 256; value++) so_far[value] = next[so_far[value]];
  }
  self->has_tables = true;
}

static void cut_out(Frame frame, const double *box, const uint8_t *fill, uint8_t *out) {
  size_t bytes = frame.channels * TF_DataTypeSize(frame.type);
  int64_t left = CLAMP(round(box[1]), 0, frame.width),
          right = CLAMP(round(box[3]), left, frame.width);
  if (out != frame.data) memcpy(out, frame.data, frame.height * frame.width * bytes);
  for (int64_t y = CLAMP(round(box[0]), 0, frame.height); y < MIN(round(box[2]), frame.height); y++)
    repeat_pixel(fill, bytes, right - left, out + (y * frame.width + left) * bytes);
}

// Runs a WARP or CUTOUT step. The values from the eighth on are the fill.
static const char *move_pixels(ProgramState *self, Code code, const double *values) {
  Frame frame = self->frame;
  if (code == WARP) {
    Warp params = {.size = {frame.height, frame.width}, .bilinear = values[6] != 0};
    memcpy(params.matrix, values, 6 * sizeof(double));
    STEP(false, TRY(warp(self->call, frame, &params, values + 7, out)));
    return NULL;
  }
  const uint8_t *fill = make_fill_pixel(self->call, frame, values + 7);
  REQUIRE(fill, OUT_OF_MEMORY);
  STEP(true, cut_out(frame, values, fill, out));
  return NULL;
}

static bool values_are_in_range(Code code, const double *values, const Tensor *tables) {
  double limit = 1e4;
  if (code == BLUR) limit = MAX_SIGMA;
  if (code == HUE) limit = 1;
  if (fabs(values[0]) > limit) return false;
  if (code == BLEND) return true;
  if (fabs(values[1]) + fabs(values[2]) + fabs(values[3]) + fabs(values[4]) > 4) return false;
  if (code == BLUR) return values[0] >= 0;
  if (code == TABLE)
    return values[0] >= 0 && (values[0] + 1) * sizeof(LookupTables) <= tables->count;
  return true;
}

// Runs a colour step.
static const char *recolour(ProgramState *self, Code code, const double *values,
                            const Tensor *tables) {
  REQUIRE((self->frame.type == TF_UINT8 || self->frame.type == TF_FLOAT) &&
              (self->frame.channels == 1 || self->frame.channels == 3),
          "colours are changed in grey or RGB, of uint8 or float32");
  REQUIRE(values_are_in_range(code, values, tables), "a colour step has a value out of range");
  if (self->frame.type == TF_FLOAT) {
    STEP(false, floats_to_bytes((const float *)self->frame.data, count_of(self->frame), out));
    self->frame.type = TF_UINT8;
  }
  if (code <= POSTERIZE) {
    if (self->has_tables)  // The step then changes the tables, as if they were an image.
      map_values((Frame){(uint8_t *)self->tables, 3, 256, 1, TF_UINT8}, code, values,
                 (uint8_t *)self->tables);
    else
      STEP(true, map_values(self->frame, code, values, out));
    return NULL;
  }
  if (code <= TABLE) {
    size_t offset = code == TABLE ? (size_t)values[0] * sizeof(LookupTables) : 0;
    compose_table(self, code, offset ? (const uint8_t *)tables->data + offset : tables->data);
    return NULL;
  }
  flush_tables(self);
  Frame frame = self->frame;
  if (code == CONTRAST) STEP(true, blend_with_constant(frame, mean_luma(frame), values[0], out));
  if (code == SATURATION && frame.channels == 3)
    STEP(true, saturate(frame, values[0], values + 1, out));
  if (code == HUE && frame.channels == 3) STEP(true, shift_hue(frame, values[0], out));
  if (code == HSV) STEP(true, scale_hsv(frame, values[0], values[1], values[2], out));
  if (code == SHARPNESS) STEP(false, sharpen(frame, values[0], values[1], out));
  if (code == BLUR) STEP(false, REQUIRE(blur(self->call, frame, values[0], out), OUT_OF_MEMORY));
  return NULL;
}

// Colour steps leave a float frame as bytes. This converts it back, for a warp, a cutout or the
// end.
static void restore_type(ProgramState *self, TF_DataType type) {
  flush_tables(self);
  if (self->frame.type != type)
    STEP(false, bytes_to_floats(self->frame.data, count_of(self->frame), (float *)out));
  self->frame.type = type;
}

const char *run_program(Call *call, Frame frame, const Tensor *program, const Tensor *tables,
                        uint8_t *result) {
  REQUIRE(program->count % (1 + NUM_VALUES) == 0, "the program has the wrong length");
  for (int64_t i = 0; i < program->count; i++)
    REQUIRE(fabs(((const double *)program->data)[i]) < 1e18, "the program holds no number");
  size_t frame_bytes = count_of(frame) * TF_DataTypeSize(frame.type);
  uint8_t *spare = call_buffer(call, frame_bytes, 1);
  REQUIRE(spare, OUT_OF_MEMORY);

  ProgramState self = {.call = call, .frame = frame, .buffers = {result, spare}};
  const Instruction *first = program->data, *end = first + program->count / (1 + NUM_VALUES);
  for (const Instruction *step = first; step < end; step++) {
    REQUIRE(step->code >= 0 && step->code < NUM_CODES, "no such step");
    Code code = step->code;
    if (code == CUTOUT || code == WARP) {
      restore_type(&self, frame.type);
      TRY(move_pixels(&self, code, step->values));
    } else if (code != NOTHING) {
      TRY(recolour(&self, code, step->values, tables));
    }
  }
  restore_type(&self, frame.type);
  if (self.frame.data != result) memcpy(result, self.frame.data, frame_bytes);
  return NULL;
}

static const char *augment(Call *call) {
  const Tensor *frames = &call->inputs[0], *program = &call->inputs[1], *tables = &call->inputs[2];
  REQUIRE(frames->rank >= 3, "the frames must be HxWxC");
  const int64_t *dims = frames->dims + frames->rank - 3;
  REQUIRE(dims[0] <= INT32_MAX && dims[1] <= INT32_MAX, "the frames are too large");
  uint8_t *result = call_output(call, frames->type, frames->rank, frames->dims);
  REQUIRE(result, OUT_OF_MEMORY);
  if (!frames->count) return NULL;
  size_t frame_bytes = dims[0] * dims[1] * dims[2] * frames->item_bytes;
  for (size_t offset = 0; offset < frames->count * frames->item_bytes; offset += frame_bytes) {
    Frame frame = {(uint8_t *)frames->data + offset, dims[0], dims[1], dims[2], frames->type};
    TRY(run_program(call, frame, program, tables, result + offset));
    release_scratch(&call->scratch);  // So that the next frame reuses it.
  }
  return NULL;
}

REGISTER(augment, .name = "TfextAugment", .attrs = {FRAME_TYPES},
         .inputs = {"frames: T", "program: double", "tables: uint8"}, .outputs = {"augmented: T"})

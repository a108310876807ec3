// Declares the steps of TfextAugment (augment.c). Each works on one frame.
#pragma once

#include "kernel.h"

// In the order of Code in instructions.py, which says what each one's values are.
typedef enum {
  NOTHING,
  BLEND,
  SOLARIZE,
  SOLARIZE_ADD,
  POSTERIZE,
  AUTOCONTRAST,
  EQUALIZE,
  TABLE,
  CONTRAST,
  SATURATION,
  HUE,
  SHARPNESS,
  BLUR,
  CUTOUT,
  WARP,
  HSV,
  NUM_CODES
} Code;

enum { NUM_VALUES = 11, MAX_SIGMA = 100 };

#define FRAME_TYPES "T: {bool, uint8, int8, uint16, int16, uint32, int32, int64, float}"

// One row of a program.
typedef struct {
  double code, values[NUM_VALUES];
} Instruction;

// One image, with no gaps between its rows.
typedef struct {
  uint8_t *data;
  int64_t height, width, channels;
  TF_DataType type;
} Frame;

static inline int64_t count_of(Frame frame) { return frame.height * frame.width * frame.channels; }

// Runs a program on a frame that has pixels. `result` may be the frame's own data.
const char *run_program(Call *, Frame, const Tensor *program, const Tensor *tables,
                        uint8_t *result);

// Pillow's blend: `factor` of the way from `base` to `value`, truncated.
INLINE uint8_t blend_value(float base, float value, float factor) {
  int32_t result = base + factor * (value - base);
  return CLAMP(result, 0, 255);
}

// For each channel, the new value of each byte.
typedef uint8_t LookupTables[3][256];
// These are in colour.c, and take grey or RGB bytes. `out` may be the frame's own data.
void apply_tables(Frame, LookupTables, uint8_t *out);
void count_values(Frame, int64_t counts[3][256]);
int mean_luma(Frame);
void blend_values(const uint8_t *bases, const uint8_t *values, float factor, int64_t length,
                  uint8_t *out);
void blend_with_constant(Frame, int value, float factor, uint8_t *out);
void solarize(Frame, int16_t threshold, uint8_t *out);
void add_to_dark(Frame, int16_t amount, uint8_t *out);
void keep_bits(Frame, uint8_t mask, uint8_t *out);
void saturate(Frame, float factor, const double *luma_weights, uint8_t *out);
void shift_hue(Frame, float shift, uint8_t *out);
void scale_hsv(Frame, float value, float shift, float saturation, uint8_t *out);
void floats_to_bytes(const float *, int64_t count, uint8_t *out);
void bytes_to_floats(const uint8_t *, int64_t count, float *out);

// These are in filters.c, and `out` must be another buffer. `blur` fails when memory is short.
void sharpen(Frame, float factor, float rounding, uint8_t *out);
bool blur(Call *, Frame, double sigma, uint8_t *out);

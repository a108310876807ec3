// The colour steps that treat each pixel on its own, with Pillow's arithmetic.
#include <string.h>

#include "augment.h"
#include "avx2.h"

enum { BLOCK = 256 };  // How many pixels are split into planes at once.

void apply_tables(Frame frame, LookupTables tables, uint8_t *out) {
  const uint8_t *in = frame.data, *end = in + count_of(frame);
  if (frame.channels == 1)
    while (in < end) *out++ = tables[0][*in++];
  for (; in < end; in += 3, out += 3) {
    uint8_t red = tables[0][in[0]], green = tables[1][in[1]], blue = tables[2][in[2]];
    out[0] = red;
    out[1] = green;
    out[2] = blue;
  }
}

// Makes a histogram of each channel.
void count_values(Frame frame, int64_t counts[3][256]) {
  const uint8_t *in = frame.data, *end = in + count_of(frame);
  memset(counts, 0, 3 * sizeof(*counts));
  if (frame.channels == 1)
    while (in < end) counts[0][*in++]++;
  for (; in < end; in += 3) {
    counts[0][in[0]]++;
    counts[1][in[1]]++;
    counts[2][in[2]]++;
  }
}

// Returns the rounded mean of the grey values. Partial sums are kept small enough for 32 bits.
VECTORISED int mean_luma(Frame frame) {
  int64_t pixels = frame.height * frame.width, total = 0;
  for (int64_t start = 0; start < pixels; start += 1 << 20) {
    const uint8_t *in = frame.data + start * frame.channels;
    uint32_t sum = 0, count = MIN(pixels - start, 1 << 20);
    if (frame.channels == 1)
      for (size_t i = 0; i < count; i++) sum += in[i];
    else
      for (size_t i = 0; i < count; i++)
        sum += (in[3 * i] * 19595 + in[3 * i + 1] * 38470 + in[3 * i + 2] * 7471 + 32768) >> 16;
    total += sum;
  }
  return (2 * total + pixels) / (2 * pixels);
}

void blend_values(const uint8_t *bases, const uint8_t *values, float factor, int64_t length,
                  uint8_t *out) {
  for (int64_t i = blend_most_values(bases, values, factor, length, out); i < length; i++)
    out[i] = blend_value(bases[i], values[i], factor);
}

void blend_with_constant(Frame frame, int value, float factor, uint8_t *out) {
  uint8_t bases[4 * BLOCK];
  memset(bases, value, sizeof(bases));
  for (int64_t start = 0, total = count_of(frame); start < total; start += 4 * BLOCK)
    blend_values(bases, frame.data + start, factor, MIN(4 * BLOCK, total - start), out + start);
}

#ifdef __clang__
#define NO_OVERLAP _Pragma("clang loop vectorize(assume_safety)")
#else
#define NO_OVERLAP _Pragma("GCC ivdep")
#endif

// Sets each output value to an expression of the input's `value`. The pragma tells the compiler
// what it cannot know: `out` is either the frame itself or does not overlap it.
#define MAP_EACH_VALUE(result)                                              \
  NO_OVERLAP for (int64_t i = 0, count = count_of(frame); i < count; i++) { \
    int16_t value = frame.data[i];                                          \
    out[i] = result;                                                        \
  }

VECTORISED void solarize(Frame frame, int16_t threshold, uint8_t *out) {
  MAP_EACH_VALUE(value < threshold ? value : 255 - value);
}

VECTORISED void add_to_dark(Frame frame, int16_t amount, uint8_t *out) {
  MAP_EACH_VALUE(value < 128 ? CLAMP((int16_t)(value + amount), 0, 255) : value);
}

VECTORISED void keep_bits(Frame frame, uint8_t mask, uint8_t *out) {
  MAP_EACH_VALUE(value & mask);
}

typedef struct {
  uint8_t red[BLOCK], green[BLOCK], blue[BLOCK];
} Planes;

INLINE void split(const uint8_t *restrict in, int count, Planes *restrict planes) {
  for (int i = 0; i < count; i++) {
    planes->red[i] = in[3 * i];
    planes->green[i] = in[3 * i + 1];
    planes->blue[i] = in[3 * i + 2];
  }
}

INLINE void merge(const Planes *restrict planes, int count, uint8_t *restrict out) {
  for (int i = 0; i < count; i++) {
    out[3 * i] = planes->red[i];
    out[3 * i + 1] = planes->green[i];
    out[3 * i + 2] = planes->blue[i];
  }
}

VECTORISED void saturate(Frame frame, float factor, const double *weights, uint8_t *out) {
  const float for_red = weights[0], for_green = weights[1], for_blue = weights[2],
              constant = weights[3];
  Planes planes;
  uint8_t greys[3 * BLOCK];
  for (int64_t start = 0, total = frame.height * frame.width; start < total; start += BLOCK) {
    int count = MIN(BLOCK, total - start);
    split(frame.data + 3 * start, count, &planes);
    for (int i = 0; i < count; i++)
      greys[3 * i] = greys[3 * i + 1] = greys[3 * i + 2] =
          (int32_t)(planes.red[i] * for_red + planes.green[i] * for_green +
                    planes.blue[i] * for_blue + constant);
    blend_values(greys, frame.data + 3 * start, factor, 3 * count, out + 3 * start);
  }
}

// Reduces a hue of less than two full circles to less than one. Hues are counted in sixths of the
// circle times the chroma, so they stay whole numbers and nothing needs a division.
INLINE int16_t wrap_hue(int16_t hue, int16_t circle) {
  uint16_t original = hue, lower = hue - circle;  // As unsigned, a negative number is the larger.
  return MIN(original, lower);
}

// `top` is the largest channel, and `chroma` the largest less the least.
typedef struct {
  int16_t hue, top, chroma;
} HueChroma;

INLINE HueChroma to_hue_chroma(int16_t red, int16_t green, int16_t blue) {
  int16_t top = MAX(red, green), bottom = MIN(red, green);
  top = MAX(top, blue);
  bottom = MIN(bottom, blue);
  int16_t chroma = top - bottom, circle = 6 * chroma;
  int16_t for_red = wrap_hue(green - blue + circle, circle);
  int16_t for_green = blue - red + 2 * chroma, for_blue = red - green + 4 * chroma;
  return (HueChroma){top == red ? for_red : top == green ? for_green : for_blue, top, chroma};
}

// Returns how far a channel lies below the top one.
INLINE int16_t below_top(int16_t hue, int16_t chroma) {
  int16_t rise = wrap_hue(hue, 6 * chroma), fall = 4 * chroma - rise, drop = MIN(rise, fall);
  drop = MIN(drop, chroma);
  return MAX(drop, 0);
}

VECTORISED void shift_hue(Frame frame, float shift, uint8_t *out) {
  const float sixths = 6 * (shift < 0 ? shift + 1 : shift);
  Planes planes;
  for (int64_t start = 0, total = frame.height * frame.width; start < total; start += BLOCK) {
    int count = MIN(BLOCK, total - start);
    split(frame.data + 3 * start, count, &planes);
    for (int i = 0; i < count; i++) {
      HueChroma colour = to_hue_chroma(planes.red[i], planes.green[i], planes.blue[i]);
      int16_t top = colour.top, chroma = colour.chroma;
      int16_t hue = wrap_hue(colour.hue + (int16_t)(int32_t)(sixths * chroma + 0.5f), 6 * chroma);
      planes.red[i] = top - below_top(hue + 5 * chroma, chroma);
      planes.green[i] = top - below_top(hue + 3 * chroma, chroma);
      planes.blue[i] = top - below_top(hue + chroma, chroma);
    }
    merge(&planes, count, out + 3 * start);
  }
}

// In `scale_hsv`, a sixth of the hue circle has so many steps. The new top is in quarters of a
// pixel value, and its chroma in 16ths.
enum { SIXTH = 4096 };

// Computes one channel. With two loops, compilers find the instruction for a product's high half.
INLINE void fill_plane(const int16_t *hues, int16_t channel_offset, const int16_t *tops,
                       const uint16_t *chromas, int count, uint8_t *restrict out) {
  uint16_t drops[BLOCK];
  for (int i = 0; i < count; i++) drops[i] = 4 * below_top(hues[i] + channel_offset, SIXTH);
  for (int i = 0; i < count; i++)
    out[i] = (uint16_t)(tops[i] + 2 - ((uint32_t)chromas[i] * drops[i] >> 16)) >> 2;
}

// Shifts the hue, and scales the value and the saturation, each up to its limit.
VECTORISED void scale_hsv(Frame frame, float value, float shift, float saturation, uint8_t *out) {
  if (frame.channels == 1) return blend_with_constant(frame, 0, value, out);
  const int16_t hue_shift = (int32_t)(6 * SIXTH * (shift + 4) + 0.5f) % (6 * SIXTH);
  Planes planes;
  int16_t hues[BLOCK], tops[BLOCK];
  uint16_t chromas[BLOCK];
  for (int64_t start = 0, total = frame.height * frame.width; start < total; start += BLOCK) {
    int count = MIN(BLOCK, total - start);
    split(frame.data + 3 * start, count, &planes);
    // In several loops, so that all but one can stay in 16 bits.
    for (int i = 0; i < count; i++) {
      HueChroma colour = to_hue_chroma(planes.red[i], planes.green[i], planes.blue[i]);
      hues[i] = colour.hue;
      tops[i] = colour.top;
      chromas[i] = colour.chroma;
    }
    for (int i = 0; i < count; i++) {
      const float original = tops[i], chroma = chromas[i], tiny = 1e-30f;  // It keeps 0 / 0 at 0.
      int32_t top = original * (4 * value) + 0.5f;
      top = MIN(top, 4 * 255);
      int32_t depth = top * chroma * saturation / (original + tiny) + 0.5f;
      hues[i] = (int32_t)(hues[i] * (float)SIXTH / (chroma + tiny));
      tops[i] = top;
      chromas[i] = 4 * MIN(depth, top);
    }
    for (int i = 0; i < count; i++) hues[i] = wrap_hue(hues[i] + hue_shift, 6 * SIXTH);
    fill_plane(hues, 5 * SIXTH, tops, chromas, count, planes.red);
    fill_plane(hues, 3 * SIXTH, tops, chromas, count, planes.green);
    fill_plane(hues, SIXTH, tops, chromas, count, planes.blue);
    merge(&planes, count, out + 3 * start);
  }
}

VECTORISED void floats_to_bytes(const float *restrict in, int64_t count, uint8_t *restrict out) {
  for (int64_t i = 0; i < count; i++) {
    float value = in[i] > 0 ? in[i] : 0;
    out[i] = (int32_t)((value < 255 ? value : 255) + 0.5f);
  }
}

VECTORISED void bytes_to_floats(const uint8_t *restrict in, int64_t count, float *restrict out) {
  for (int64_t i = 0; i < count; i++) out[i] = in[i];
}

// Changes of colour that take each pixel on its own, with Pillow's arithmetic.
#include <string.h>

#include "augment.h"
#include "avx2.h"

enum { BLOCK = 256 };  // Pixels that are taken apart into planes at once.

void apply_tables(Frame frame, Tables tables, uint8_t *out) {
  const uint8_t *in = frame.data, *end = in + count_of(frame);
  if (frame.channels == 1)
    while (in < end) *out++ = tables[0][*in++];
  for (; in < end; in += 3, out += 3) {
    uint8_t red = tables[0][in[0]], green = tables[1][in[1]], blue = tables[2][in[2]];
    out[0] = red, out[1] = green, out[2] = blue;
  }
}

void count_levels(Frame frame, int64_t counts[3][256]) {
  const uint8_t *in = frame.data, *end = in + count_of(frame);
  memset(counts, 0, 3 * sizeof(*counts));
  if (frame.channels == 1)
    while (in < end) counts[0][*in++]++;
  for (; in < end; in += 3) counts[0][in[0]]++, counts[1][in[1]]++, counts[2][in[2]]++;
}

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

void blend_levels(const uint8_t *bases, const uint8_t *values, float factor, int64_t length,
                  uint8_t *out) {
  for (int64_t i = blend_most_levels(bases, values, factor, length, out); i < length; i++)
    out[i] = blended(bases[i], values[i], factor);
}

void blend_with_level(Frame frame, int level, float factor, uint8_t *out) {
  uint8_t bases[4 * BLOCK];
  memset(bases, level, sizeof(bases));
  for (int64_t start = 0, total = count_of(frame); start < total; start += 4 * BLOCK)
    blend_levels(bases, frame.data + start, factor, MIN(4 * BLOCK, total - start), out + start);
}

// `out` is the frame itself or lies apart, which a compiler cannot know.
#define EACH_LEVEL(result)                                         \
  _Pragma("GCC ivdep") for (int64_t i = 0, count = count_of(frame); i < count; i++) { \
    int16_t level = frame.data[i];                                 \
    out[i] = result;                                               \
  }

VECTORISED void solarize(Frame frame, int16_t threshold, uint8_t *out) {
  EACH_LEVEL(level < threshold ? level : 255 - level)
}

VECTORISED void add_to_dark(Frame frame, int16_t amount, uint8_t *out) {
  EACH_LEVEL(level < 128 ? CLAMP((int16_t)(level + amount), 0, 255) : level)
}

VECTORISED void keep_bits(Frame frame, uint8_t mask, uint8_t *out) { EACH_LEVEL(level & mask) }

typedef struct {
  uint8_t red[BLOCK], green[BLOCK], blue[BLOCK];
} Planes;

INLINE void split(const uint8_t *restrict in, int count, Planes *restrict planes) {
  for (int i = 0; i < count; i++)
    planes->red[i] = in[3 * i], planes->green[i] = in[3 * i + 1], planes->blue[i] = in[3 * i + 2];
}

INLINE void merge(const Planes *restrict planes, int count, uint8_t *restrict out) {
  for (int i = 0; i < count; i++)
    out[3 * i] = planes->red[i], out[3 * i + 1] = planes->green[i], out[3 * i + 2] = planes->blue[i];
}

VECTORISED void saturate(Frame frame, float factor, const double *weights, uint8_t *out) {
  const float of_red = weights[0], of_green = weights[1], of_blue = weights[2], more = weights[3];
  Planes p;
  uint8_t greys[3 * BLOCK];
  for (int64_t start = 0, total = frame.height * frame.width; start < total; start += BLOCK) {
    int count = MIN(BLOCK, total - start);
    split(frame.data + 3 * start, count, &p);
    for (int i = 0; i < count; i++)
      greys[3 * i] = greys[3 * i + 1] = greys[3 * i + 2] =
          (int32_t)(p.red[i] * of_red + p.green[i] * of_green + p.blue[i] * of_blue + more);
    blend_levels(greys, frame.data + 3 * start, factor, 3 * count, out + 3 * start);
  }
}

// Hues are counted in sixths of a turn, times the chroma. So they stay whole, and nothing divides.
INLINE int16_t within_a_turn(int16_t hue, int16_t turn) {
  uint16_t own = hue, lower = hue - turn;  // Unsigned, a negative one is the larger.
  return MIN(own, lower);
}

typedef struct {
  int16_t hue, top, chroma;
} Shade;

INLINE Shade shade_of(int16_t red, int16_t green, int16_t blue) {
  int16_t top = MAX(red, green), bottom = MIN(red, green);
  top = MAX(top, blue), bottom = MIN(bottom, blue);
  int16_t chroma = top - bottom, turn = 6 * chroma;
  int16_t of_red = within_a_turn(green - blue + turn, turn);
  int16_t of_green = blue - red + 2 * chroma, of_blue = red - green + 4 * chroma;
  return (Shade){top == red ? of_red : top == green ? of_green : of_blue, top, chroma};
}

// How far a channel lies below the top one.
INLINE int16_t drop_at(int16_t hue, int16_t chroma) {
  int16_t rise = within_a_turn(hue, 6 * chroma), fall = 4 * chroma - rise, drop = MIN(rise, fall);
  drop = MIN(drop, chroma);
  return MAX(drop, 0);
}

VECTORISED void shift_hue(Frame frame, float shift, uint8_t *out) {
  const float sixths = 6 * (shift < 0 ? shift + 1 : shift);
  Planes p;
  for (int64_t start = 0, total = frame.height * frame.width; start < total; start += BLOCK) {
    int count = MIN(BLOCK, total - start);
    split(frame.data + 3 * start, count, &p);
    for (int i = 0; i < count; i++) {
      Shade shade = shade_of(p.red[i], p.green[i], p.blue[i]);
      int16_t top = shade.top, chroma = shade.chroma;
      int16_t hue = within_a_turn(shade.hue + (int16_t)(int32_t)(sixths * chroma + 0.5f), 6 * chroma);
      p.red[i] = top - drop_at(hue + 5 * chroma, chroma);
      p.green[i] = top - drop_at(hue + 3 * chroma, chroma);
      p.blue[i] = top - drop_at(hue + chroma, chroma);
    }
    merge(&p, count, out + 3 * start);
  }
}

// Here a hue is in such parts of a sixth, the new top in quarters of a level, and its chroma in 16ths.
enum { SIXTH = 4096 };

// In two loops, since compilers then find the multiplication that keeps a product's high half.
INLINE void fill_plane(const int16_t *hues, int16_t ahead, const int16_t *tops, const uint16_t *chromas,
                       int count, uint8_t *restrict out) {
  uint16_t drops[BLOCK];
  for (int i = 0; i < count; i++) drops[i] = 4 * drop_at(hues[i] + ahead, SIXTH);
  for (int i = 0; i < count; i++)
    out[i] = (uint16_t)(tops[i] + 2 - ((uint32_t)chromas[i] * drops[i] >> 16)) >> 2;
}

// The hue is shifted, and value and saturation are scaled, each up to its limit.
VECTORISED void scale_hsv(Frame frame, float value, float shift, float saturation, uint8_t *out) {
  if (frame.channels == 1) return blend_with_level(frame, 0, value, out);
  const int16_t turned = (int32_t)(6 * SIXTH * (shift + 4) + 0.5f) % (6 * SIXTH);
  Planes p;
  int16_t hues[BLOCK], tops[BLOCK];
  uint16_t chromas[BLOCK];
  for (int64_t start = 0, total = frame.height * frame.width; start < total; start += BLOCK) {
    int count = MIN(BLOCK, total - start);
    split(frame.data + 3 * start, count, &p);
    // In several loops, so that all but one can stay in 16 bits.
    for (int i = 0; i < count; i++) {
      Shade shade = shade_of(p.red[i], p.green[i], p.blue[i]);
      hues[i] = shade.hue, tops[i] = shade.top, chromas[i] = shade.chroma;
    }
    for (int i = 0; i < count; i++) {
      const float own = tops[i], chroma = chromas[i], tiny = 1e-30f;  // It keeps 0 / 0 at 0.
      int32_t top = own * (4 * value) + 0.5f;
      top = MIN(top, 4 * 255);
      int32_t depth = top * chroma * saturation / (own + tiny) + 0.5f;
      hues[i] = (int32_t)(hues[i] * (float)SIXTH / (chroma + tiny));
      tops[i] = top, chromas[i] = 4 * MIN(depth, top);
    }
    for (int i = 0; i < count; i++) hues[i] = within_a_turn(hues[i] + turned, 6 * SIXTH);
    fill_plane(hues, 5 * SIXTH, tops, chromas, count, p.red);
    fill_plane(hues, 3 * SIXTH, tops, chromas, count, p.green);
    fill_plane(hues, SIXTH, tops, chromas, count, p.blue);
    merge(&p, count, out + 3 * start);
  }
}

VECTORISED void floats_to_bytes(const float *restrict in, int64_t count, uint8_t *restrict out) {
  for (int64_t i = 0; i < count; i++) {
    float level = in[i] > 0 ? in[i] : 0;
    out[i] = (int32_t)((level < 255 ? level : 255) + 0.5f);
  }
}

VECTORISED void bytes_to_floats(const uint8_t *restrict in, int64_t count, float *restrict out) {
  for (int64_t i = 0; i < count; i++) out[i] = in[i];
}

// For `precise=False`, this resizes Y, Cb and Cr as they are, and converts only the result to RGB.
#include "decoder.h"

#ifdef OWN_DECODER
#include "../passes.h"
#include "ycbcr.h"

// Changes taps to those for a plane of half the image's `size`. The upsampling becomes part of the
// weights: a pixel is 3/4 of the nearest sample and 1/4 of the next nearest.
AVX2_BMI static bool halve(Call *call, int size, FixedTaps *self) {
  const FixedTaps whole = *self;
  self->start = MAX(whole.start - 1, 0) / 2;
  self->end = MIN(whole.end, size - 1) / 2 + 1;
  self->width = MIN(whole.width / 2 + 2, self->end - self->start);
  self->first = call_buffer(call, self->count, sizeof(int32_t));
  self->weights = call_scratch(call, self->count * self->width, sizeof(int16_t));
  if (!self->first || !self->weights) return false;
  for (int64_t i = 0; i < whole.count; i++) {
    int pixel = whole.start + whole.first[i],
        first = MIN(MAX(pixel - 1, 0) / 2, self->end - self->width);
    int16_t *weights = self->weights + i * self->width;
    self->first[i] = first - self->start;
    for (int tap = 0; tap < whole.width; tap++, pixel++) {
      int weight = whole.weights[i * whole.width + tap];
      int other = CLAMP(pixel + 2 * (pixel & 1) - 1, 0, size - 1);
      weights[(pixel >> 1) - first] += weight - (weight >> 2);
      weights[(other >> 1) - first] += weight >> 2;
    }
  }
  return true;
}

AVX2_BMI bool resize_planes(Call *call, const Scan *scan, const Plane *planes,
                            const RenderPlan *plan, Pixels *rgb) {
  FixedTaps down, across;
  if (!to_fixed_point(call, &plan->down, &down) || !to_fixed_point(call, &plan->across, &across))
    return false;
  Pixels resized[3];
  for (int c = 0; c < 3; c++) {
    if (c == 1 && chroma_shift_y(scan) && !halve(call, scan->height, &down)) return false;
    if (c == 1 && chroma_shift_x(scan) && !halve(call, scan->width, &across)) return false;
    resized[c] = (Pixels){
        .data = sample_at(&planes[c], down.start, across.start),
        .height = down.end - down.start,
        .width = across.end - across.start,
        .channels = 1,
        .stride = planes[c].stride,
    };
    if (!resize_bytes(call, &down, &across, true, &resized[c])) return false;
  }

  _Static_assert(ROW_ALIGNMENT % 32 == 0, "the planes hold whole vectors of 32 samples");
  const uint8_t *y = resized[0].data, *cb = resized[1].data, *cr = resized[2].data;
  int64_t stride = resized[0].stride;
  uint8_t *out = call_buffer(call, down.count, 3 * stride);
  if (!out) return false;
  for (int64_t i = 0, count = down.count * stride; i < count; i += 32)
    store_rgb(load_samples(y + i, 0), load_samples(cb + i, 128), load_samples(cr + i, 128),
              out + 3 * i);
  *rgb = (Pixels){out, down.count, across.count, 3, 3 * stride, TF_UINT8};
  return true;
}

#endif

// Converts planes to RGB with libjpeg's "fancy" upsampling: along each axis that has half as many
// samples, a pixel's Cb and Cr are 3/4 of the nearest sample and 1/4 of the next nearest.
#include "decoder.h"

#ifdef OWN_DECODER
#include "ycbcr.h"

_Static_assert(SLACK >= sizeof(Words) + 2, "a row's last vector and its neighbours can be read");

AVX2_BMI INLINE Words load_as_words(const uint8_t *bytes) {
  return (Words)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)bytes));
}

// Computes four times the Cb or Cr of row `y`, for the samples `first` - 1 to `last` + 1. The
// image's edges are repeated.
AVX2_BMI INLINE void blend_down(const Scan *scan, const Plane *plane, int y, int first, int last,
                                int16_t *sums) {
  int shift = chroma_shift_y(scan), near = y >> shift;
  int far = CLAMP(near + (y % 2 ? shift : -shift), 0, (scan->height - 1) >> shift);
  const uint8_t *nearer = sample_at(plane, near, first - 1),
                *farther = sample_at(plane, far, first - 1);
  for (int i = 0; i <= last - first + 2; i += 16)
    *(Words *)(sums + i) = 3 * load_as_words(nearer + i) + load_as_words(farther + i);
  if (!first) sums[0] = sums[1];
  if (last == (scan->width - 1) / 2) sums[last - first + 2] = sums[last - first + 1];
}

// Even and odd pixels round differently.
AVX2_BMI INLINE Samples blend_across(const int16_t *sums, int16_t even_bias, int16_t odd_bias) {
  Words nearest = 3 * *(const Words *)(sums + 1);
  return (Samples){(nearest + *(const Words *)sums + even_bias) >> 4,
                   (nearest + *(const Words *)(sums + 2) + odd_bias) >> 4};
}

AVX2_BMI bool planes_to_rgb(Call *call, const Scan *scan, const Plane *planes, Box window,
                            Pixels *rgb) {
  int left = window.left & -2, width = window.right - left, padded = (width + 31) & -32;
  int64_t height = window.bottom - window.top, stride = 3 * padded;
  uint8_t *out = call_buffer(call, height, stride);
  int16_t *cb = call_scratch(call, padded + 2 * SLACK, sizeof(int16_t));
  if (!out || !cb) return false;
  int16_t *cr = cb + padded / 2 + SLACK;
  *rgb = (Pixels){
      out + 3 * (window.left - left), height, window.right - window.left, 3, stride, TF_UINT8};

  const int16_t even_bias = (chroma_shift_y(scan) ? 8 : 4) - 128 * 16;
  const int16_t odd_bias = (chroma_shift_y(scan) ? 7 : 8) - 128 * 16;
  for (int y = window.top; y < window.bottom; y++, out += stride) {
    const uint8_t *luma = sample_at(&planes[0], y, left);
    if (scan->num_components == 1) {
      for (int x = 0; x < width; x += 32)
        store_rgb(load_samples(luma + x, 0), (Samples){0}, (Samples){0}, out + 3 * x);
    } else if (!chroma_shift_x(scan)) {
      const uint8_t *blue = sample_at(&planes[1], y, left), *red = sample_at(&planes[2], y, left);
      for (int x = 0; x < width; x += 32)
        store_rgb(load_samples(luma + x, 0), load_samples(blue + x, 128),
                  load_samples(red + x, 128), out + 3 * x);
    } else {
      blend_down(scan, &planes[1], y, left / 2, (window.right - 1) / 2, cb);
      blend_down(scan, &planes[2], y, left / 2, (window.right - 1) / 2, cr);
      for (int x = 0; x < width; x += 32)
        store_rgb(load_samples(luma + x, 0), blend_across(cb + x / 2, even_bias, odd_bias),
                  blend_across(cr + x / 2, even_bias, odd_bias), out + 3 * x);
    }
  }
  return true;
}

#endif

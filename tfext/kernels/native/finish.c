// TfextFinish normalizes, erases and mixes a batch, and writes each output value only once.
#include <string.h>

#include "avx2.h"
#include "rows.h"

// As finish.py packs them, one for each example. Boxes are (top, left, bottom, right).
typedef struct {
  int32_t box[4], offset;  // The offset is into the pool of values that fill the box.
} Erasure;
typedef struct {
  int32_t partner, box[4];  // The partner shows within the box, and is blended in outside it.
} Mixing;

typedef struct {
  const Tensor *images, *values;
  const Erasure *erasures;             // Or NULL.
  const Normalization *normalization;  // Or NULL.
  int64_t rows, height, width, channels;
} Batch;

// Finds the values from `*start` to `*end` that a box covers in a row. An example's rows are
// numbered through all of its frames.
static void find_covered_values(const Batch *self, const int32_t *box, int64_t row, int64_t *start,
                                int64_t *end) {
  int64_t y = row % self->height, left = CLAMP(box[1], 0, self->width);
  *start = left * self->channels;
  *end = y >= box[0] && y < box[2] ? CLAMP(box[3], left, self->width) * self->channels : *start;
}

// Writes one row of an example, normalized and erased but not yet mixed.
static void make_row(const Batch *self, int64_t example, int64_t row, uint8_t *out) {
  int64_t length = self->width * self->channels, start, end;
  size_t bytes = self->values->item_bytes;
  const uint8_t *in = (const uint8_t *)self->images->data +
                      (example * self->rows + row) * length * self->images->item_bytes;
  if (!self->normalization)
    memcpy(out, in, length * bytes);
  else if (self->images->type == TF_UINT8)
    normalize_bytes(in, self->normalization, length, (float *)out);
  else
    normalize_floats((const float *)in, self->normalization, length, (float *)out);
  if (!self->erasures) return;
  find_covered_values(self, self->erasures[example].box, row, &start, &end);
  int64_t from =
      ((uint32_t)self->erasures[example].offset + row * length + start) % self->values->count;
  for (int64_t count; start < end; start += count, from = 0) {
    count = MIN(end - start, self->values->count - from);
    memcpy(out + start * bytes, (const uint8_t *)self->values->data + from * bytes, count * bytes);
  }
}

VECTORISED static void blend_in(const float *restrict other, float fraction, int64_t length,
                                float *restrict row_buffer) {
  for (int64_t i = 0; i < length; i++)
    row_buffer[i] = row_buffer[i] * (1 - fraction) + other[i] * fraction;
}

static const char *finish(Call *call) {
  const Tensor *images = &call->inputs[0], *normalization_table = &call->inputs[1];
  const Tensor *erasures = &call->inputs[2], *values = &call->inputs[3];
  const Tensor *mixings = &call->inputs[4], *fractions = &call->inputs[5];
  REQUIRE(images->rank >= 4, "the images must be BxHxWxC");
  const int64_t *dims = images->dims + images->rank - 3, count = images->dims[0];
  bool normalizes = normalization_table->count > 0, mixes = mixings->count > 0;
  REQUIRE(values->type == (normalizes ? TF_FLOAT : images->type) &&
              (!mixes || values->type == TF_FLOAT),
          "the values must have the output's type, which to mix is float32");
  REQUIRE(!erasures->count || (erasures->count == 5 * count && values->count),
          "each example takes one erasure");
  REQUIRE(!mixes || (mixings->count == 5 * count && fractions->count == count),
          "each example takes one partner and fraction");
  uint8_t *out = call_output(call, values->type, images->rank, images->dims);
  REQUIRE(out, OUT_OF_MEMORY);
  if (!images->count) return NULL;

  Normalization normalization;
  int64_t length = dims[1] * dims[2], start, end;
  if (normalizes)
    TRY(expand_normalization(call, normalization_table, dims[2], dims[1], false, &normalization));
  Batch self = {
      .images = images,
      .values = values,
      .erasures = erasures->count ? erasures->data : NULL,
      .normalization = normalizes ? &normalization : NULL,
      .rows = images->count / count / length,
      .height = dims[0],
      .width = dims[1],
      .channels = dims[2],
  };
  float *other = call_buffer(call, length, sizeof(float));
  float *row_buffer = call_buffer(call, length, sizeof(float));
  REQUIRE(other && row_buffer, OUT_OF_MEMORY);
  size_t row_bytes = length * values->item_bytes;
  bool streams = count * self.rows * row_bytes >= MIN_STREAMED_BYTES;
  for (int64_t example = 0; example < count; example++) {
    const Mixing *mixing = mixes ? (const Mixing *)mixings->data + example : NULL;
    float fraction = mixes ? ((const float *)fractions->data)[example] : 0;
    REQUIRE(!mixes || (mixing->partner >= 0 && mixing->partner < count), "no such partner");
    for (int64_t row = 0; row < self.rows; row++, out += row_bytes) {
      void *result = streams ? (void *)row_buffer : out;
      make_row(&self, example, row, result);
      if (mixes) {
        find_covered_values(&self, mixing->box, row, &start, &end);
        if (fraction || start < end) make_row(&self, mixing->partner, row, (uint8_t *)other);
        if (fraction) blend_in(other, fraction, length, result);
        memcpy((float *)result + start, other + start, (end - start) * sizeof(float));
      }
      if (streams) stream_out(out, result, row_bytes);
    }
  }
  end_streaming();
  return NULL;
}

REGISTER(finish, .name = "TfextFinish", .attrs = {"T: {uint8, float}", "Out: {uint8, float}"},
         .inputs = {"images: T", "tone: float", "erasures: int32", "values: Out", "mixings: int32",
                    "shares: float"},
         .outputs = {"finished: Out"})

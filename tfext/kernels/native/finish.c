// TfextFinish: tones, erases and mixes a batch, and writes each of its values once.
#include <string.h>

#include "avx2.h"
#include "render.h"
#include "rows.h"

// As finish.py packs them, one for each example. Boxes are (top, left, bottom, right).
typedef struct {
  int32_t box[4], offset;  // Where the values that fill it start.
} Erasure;
typedef struct {
  int32_t partner, box[4];  // The partner shows within the box, and is blended in outside it.
} Mixing;

typedef struct {
  const Tensor *images, *values;
  const Erasure *erasures;  // Or NULL.
  const Tone *tone;         // Or NULL.
  int64_t rows, height, width, channels;
} Batch;

// The columns of a box in one of an example's rows, which go on from frame to frame.
static void span(const Batch *self, const int32_t *box, int64_t row, int64_t *start, int64_t *end) {
  int64_t y = row % self->height, left = CLAMP(box[1], 0, self->width);
  *start = left * self->channels;
  *end = y >= box[0] && y < box[2] ? CLAMP(box[3], left, self->width) * self->channels : *start;
}

static void make_row(const Batch *self, int64_t example, int64_t row, uint8_t *out) {
  int64_t length = self->width * self->channels, start, end;
  size_t bytes = self->values->item_bytes;
  const uint8_t *in = (const uint8_t *)self->images->data +
                      (example * self->rows + row) * length * self->images->item_bytes;
  if (!self->tone)
    memcpy(out, in, length * bytes);
  else if (self->images->type == TF_UINT8)
    tone_bytes(in, self->tone, length, (float *)out);
  else
    tone_floats((const float *)in, self->tone, length, (float *)out);
  if (!self->erasures) return;
  span(self, self->erasures[example].box, row, &start, &end);
  int64_t from = ((uint32_t)self->erasures[example].offset + row * length + start) % self->values->count;
  for (int64_t count; start < end; start += count, from = 0) {
    count = MIN(end - start, self->values->count - from);
    memcpy(out + start * bytes, (const uint8_t *)self->values->data + from * bytes, count * bytes);
  }
}

VECTORISED static void blend_in(const float *restrict other, float share, int64_t length,
                                float *restrict own) {
  for (int64_t i = 0; i < length; i++) own[i] = own[i] * (1 - share) + other[i] * share;
}

static const char *finish(Call *call) {
  const Tensor *images = &call->inputs[0], *tone_values = &call->inputs[1];
  const Tensor *erasures = &call->inputs[2], *values = &call->inputs[3];
  const Tensor *mixings = &call->inputs[4], *shares = &call->inputs[5];
  REQUIRE(images->rank >= 4, "the images must be BxHxWxC");
  const int64_t *dims = images->dims + images->rank - 3, count = images->dims[0];
  bool tones = tone_values->count > 0, mixes = mixings->count > 0;
  REQUIRE(values->type == (tones ? TF_FLOAT : images->type) && (!mixes || values->type == TF_FLOAT),
          "the values must have the output's type, which to mix is float32");
  REQUIRE(!erasures->count || (erasures->count == 5 * count && values->count),
          "each example takes one erasure");
  REQUIRE(!mixes || (mixings->count == 5 * count && shares->count == count),
          "each example takes one partner and share");
  uint8_t *out = call_output(call, values->type, images->rank, images->dims);
  REQUIRE(out, OUT_OF_MEMORY);
  if (!images->count) return NULL;

  Tone tone;
  int64_t length = dims[1] * dims[2], start, end;
  if (tones) TRY(spread_tone(call, tone_values, dims[2], dims[1], &tone));
  Batch self = {images, values, erasures->count ? erasures->data : NULL, tones ? &tone : NULL,
                images->count / count / length, dims[0], dims[1], dims[2]};
  float *other = call_buffer(call, length, sizeof(float));
  float *own = call_buffer(call, length, sizeof(float));
  REQUIRE(other && own, OUT_OF_MEMORY);
  size_t row_bytes = length * values->item_bytes;
  bool streams = count * self.rows * row_bytes >= MIN_STREAMED_BYTES;
  for (int64_t example = 0; example < count; example++) {
    const Mixing *mixing = mixes ? (const Mixing *)mixings->data + example : NULL;
    float share = mixes ? ((const float *)shares->data)[example] : 0;
    REQUIRE(!mixes || (mixing->partner >= 0 && mixing->partner < count), "no such partner");
    for (int64_t row = 0; row < self.rows; row++, out += row_bytes) {
      void *made = streams ? (void *)own : out;
      make_row(&self, example, row, made);
      if (mixes) {
        span(&self, mixing->box, row, &start, &end);
        if (share || start < end) make_row(&self, mixing->partner, row, (uint8_t *)other);
        if (share) blend_in(other, share, length, made);
        memcpy((float *)made + start, other + start, (end - start) * sizeof(float));
      }
      if (streams) stream_out(out, made, row_bytes);
    }
  }
  end_streaming();
  return NULL;
}

REGISTER(finish, .name = "TfextFinish", .attrs = {"T: {uint8, float}", "Out: {uint8, float}"},
         .inputs = {"images: T", "tone: float", "erasures: int32", "values: Out", "mixings: int32",
                    "shares: float"},
         .outputs = {"finished: Out"})

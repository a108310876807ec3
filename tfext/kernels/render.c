// TfextRender: turns, crops, resizes, pads, flips and tones an image in one pass.
//
// It goes along the rows as they are stored. A transposed view writes each into a column.
#include <string.h>

#include "rows.h"

// As render.py packs it. Pairs are (y, x) in the upright image.
typedef struct {
  int32_t window_start[2], window_size[2], scaled[2], low[2], high[2], corner[2], size[2];
  int32_t flip_before, flip_after, orientation, filter;
} View;

typedef struct {
  const Tensor *image;
  Taps down, across;
  bool blends, copies;  // Whether the filter mixes pixels; if not, whether they are consecutive.
  const Tone *tone;     // Or NULL.
  float *blended, *resized;
  uint8_t *pixels;
} Renderer;

static Axis axis_of(const View *view, int axis, int64_t source_size) {
  // By EXIF orientation: whether the upright y and x axes run against the stored ones.
  static const bool reversed[8][2] = {{0, 0}, {0, 1}, {1, 1}, {1, 0},
                                      {0, 0}, {0, 1}, {1, 1}, {1, 0}};
  return (Axis){
      .source_size = source_size,
      .source_reversed = reversed[view->orientation - 1][axis],
      .window_start = view->window_start[axis],
      .window_size = view->window_size[axis],
      .flip_before = axis == 1 && view->flip_before,
      .scaled = view->scaled[axis],
      .low = view->low[axis],
      .high = view->high[axis],
      .corner = view->corner[axis],
      .size = view->size[axis],
      .flip_after = axis == 1 && view->flip_after,
  };
}

static bool consecutive(const Taps *taps) {
  for (int64_t i = 0; i < taps->count; i++)
    if (taps->first[i] != i) return false;
  return true;
}

// Gives row `y` of the picture in the image's own type. It is in `space` unless it lies elsewhere.
static const void *resample_row(const Renderer *self, int64_t y, void *space) {
  const Tensor *image = self->image;
  const Taps *down = &self->down, *across = &self->across;
  int64_t channels = image->dims[2], stride = image->dims[1] * channels;
  int64_t offset = (down->start + down->first[y]) * stride + across->start * channels;
  if (!self->blends) {
    const uint8_t *row = (const uint8_t *)image->data + offset * image->item_bytes;
    if (self->copies) return row;
    pick_pixels(row, across, channels * image->item_bytes, space);
    return space;
  }

  const float *weights = down->weights + y * down->width;
  int count = down->width;
  for (; count > 1 && weights[0] == 0; count--) weights++, offset += stride;
  while (count > 1 && weights[count - 1] == 0) count--;
  int64_t length = (across->end - across->start) * channels;
  bool bytes = image->type == TF_UINT8;
  if (bytes)
    blend_byte_rows((const uint8_t *)image->data + offset, stride, weights, count, length,
                    self->blended);
  else
    blend_float_rows((const float *)image->data + offset, stride, weights, count, length,
                     self->blended);
  blend_pixels(self->blended, across, channels, bytes, self->resized);
  if (!bytes) return self->resized;
  round_to_bytes(self->resized, across->count * channels, space);
  return space;
}

static void render_row(const Renderer *self, int64_t y, void *out) {
  int64_t length = self->across.count * self->image->dims[2];
  const void *row = resample_row(self, y, self->tone ? self->pixels : out);
  if (!self->tone) {
    if (row != out) memcpy(out, row, length * self->image->item_bytes);
  } else if (self->image->type == TF_UINT8) {
    tone_bytes(row, self->tone, length, out);
  } else {
    tone_floats(row, self->tone, length, out);
  }
}

// `values` has a row for each field of a Tone, and a column for each channel or one for all.
static const char *spread_tone(Call *call, const Tensor *values, int64_t channels, int64_t pixels,
                               Tone *tone) {
  int64_t columns = values->dims[1], length = pixels * channels;
  REQUIRE(values->rank == 2 && values->dims[0] == 6 && (columns == 1 || columns == channels),
          "the value range does not fit the image's channels");
  float *rows = call_scratch(call, 2 * length, sizeof(float));
  REQUIRE(rows, OUT_OF_MEMORY);
  const float *given = values->data;
  repeat_pixel(given, columns * sizeof(float), length / columns, rows);
  repeat_pixel(given + columns, columns * sizeof(float), length / columns, rows + length);
  *tone = (Tone){rows, rows + length, given[2 * columns], given[3 * columns], given[4 * columns],
                 given[5 * columns]};
  return NULL;
}

static const char *render(Call *call) {
  const Tensor *image = &call->inputs[0], *packed = &call->inputs[1];
  const Tensor *fill = &call->inputs[2], *tone_values = &call->inputs[3];
  REQUIRE(image->rank == 3 && image->count > 0, "the image must be HxWxC and not empty");
  REQUIRE(image->dims[0] <= INT32_MAX && image->dims[1] <= INT32_MAX, "the image is too large");
  REQUIRE(packed->count * sizeof(int32_t) == sizeof(View), "the view has the wrong length");
  const View *view = packed->data;
  int64_t channels = image->dims[2];
  bool blends = view->filter > NEAREST_ALIGNED, tones = tone_values->count > 0;
  REQUIRE(view->orientation >= 1 && view->orientation <= 8, "no such orientation");
  REQUIRE(view->filter >= 0 && view->filter < NUM_FILTERS, "no such filter");
  REQUIRE(image->type == TF_UINT8 || image->type == TF_FLOAT || !(blends || tones),
          "only uint8 and float32 can be filtered or toned");
  REQUIRE(fill->type == (tones ? TF_FLOAT : image->type), "the fill must have the output's type");
  REQUIRE(fill->count == 1 || fill->count == channels, "the fill does not fit the channels");

  bool transposed = view->orientation > 4;
  Axis down = axis_of(view, transposed, image->dims[0]);
  Axis across = axis_of(view, !transposed, image->dims[1]);
  Renderer self = {.image = image, .blends = blends};
  Tone tone;
  const char *problem = find_taps(call, &down, view->filter, &self.down);
  if (!problem) problem = find_taps(call, &across, view->filter, &self.across);
  if (!problem && tones) problem = spread_tone(call, tone_values, channels, across.size, &tone);
  if (problem) return problem;
  self.tone = tones ? &tone : NULL;
  self.copies = consecutive(&self.across);

  size_t pixel_bytes = channels * fill->item_bytes, row_bytes = across.size * pixel_bytes;
  uint8_t *out = call_output(call, fill->type, 3, (int64_t[]){view->size[0], view->size[1], channels});
  REQUIRE(out, OUT_OF_MEMORY);
  int64_t source_length = (self.across.end - self.across.start) * channels;
  self.blended = call_scratch(call, source_length + ROW_SLACK, sizeof(float));
  self.resized = call_scratch(call, across.size * channels + ROW_SLACK, sizeof(float));
  self.pixels = call_scratch(call, across.size * channels, image->item_bytes);
  uint8_t *padding = call_scratch(call, row_bytes, 1), *column = call_scratch(call, row_bytes, 1);
  REQUIRE(self.blended && self.resized && self.pixels && padding && column, OUT_OF_MEMORY);
  repeat_pixel(fill->data, fill->count * fill->item_bytes, across.size * channels / fill->count,
               padding);

  size_t left = self.across.before * pixel_bytes, right = left + self.across.count * pixel_bytes;
  for (int64_t y = 0; y < down.size; y++) {
    uint8_t *row = transposed ? column : out + y * row_bytes;
    int64_t shown = y - self.down.before;
    if (shown >= 0 && shown < self.down.count && self.across.count) {
      memcpy(row, padding, left);
      render_row(&self, shown, row + left);
      memcpy(row + right, padding, row_bytes - right);
    } else {
      memcpy(row, padding, row_bytes);
    }
    for (int64_t x = 0; transposed && x < across.size; x++)
      memcpy(out + (x * down.size + y) * pixel_bytes, row + x * pixel_bytes, pixel_bytes);
  }
  return NULL;
}

REGISTER(render, .name = "TfextRender", .attrs = {"T: type", "Out: type"},
         .inputs = {"image: T", "view: int32", "fill: Out", "tone: float"},
         .output = "rendered: Out")

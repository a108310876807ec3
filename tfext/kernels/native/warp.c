#include "warp.h"

#include <math.h>
#include <string.h>

#include "rows.h"

// Where an output pixel's middle lies along one axis of the warped picture.
INLINE double middle_of(const Warp *how, int axis, double index) {
  return how->start[axis] + (how->flip[axis] ? how->size[axis] - 1.0 - index : index) + 0.5;
}

INLINE void find_places(Frame frame, const Warp *how, bool bilinear, bool projective, double row,
                        int32_t start, int count, Places *restrict places) {
  const double *m = how->matrix, height = frame.height, width = frame.width;
  const double y0 = m[0] * row + m[2], x0 = m[3] * row + m[5], w0 = m[6] * row + m[8];
  const double dy = m[1], dx = m[4], dw = m[7], top = how->origin[0], left = how->origin[1];
  const double first = middle_of(how, 1, start), step = how->flip[1] ? -1 : 1;
  for (int i = 0; i < count; i++) {
    double column = first + step * i, y = y0 + dy * column, x = x0 + dx * column;
    if (projective) y /= w0 + dw * column, x /= w0 + dw * column;
    y -= top, x -= left;
    if (!bilinear) {  // Whatever is outside comes to -1, or to the side's length.
      y = y >= 0 ? y : -1, x = x >= 0 ? x : -1;
      places->y[i] = y < height ? y : height, places->x[i] = x < width ? x : width;
      continue;
    }
    places->inside[i] = (y >= 0) & (y < height) & (x >= 0) & (x < width);
    y -= 0.5, x -= 0.5;
    y = y > 0 ? y : 0, x = x > 0 ? x : 0;
    y = y < height - 1 ? y : height - 1, x = x < width - 1 ? x : width - 1;
    places->y[i] = y, places->x[i] = x;
    places->down[i] = y - places->y[i], places->across[i] = x - places->x[i];
  }
}

INLINE void copy_nearest(Frame frame, const Places *places, int count, size_t bytes,
                         const uint8_t *fill, uint8_t *restrict out) {
  for (int i = 0; i < count; i++) {
    uint32_t y = places->y[i], x = places->x[i];
    bool inside = y < frame.height && x < frame.width;
    memcpy(out + i * bytes, inside ? frame.data + (y * frame.width + x) * bytes : fill, bytes);
  }
}

INLINE void blend_four(Frame frame, const Places *places, int done, int count, int64_t channels,
                       bool floats, const uint8_t *fill, uint8_t *restrict out) {
#define AT(index) (floats ? ((const float *)frame.data)[index] : frame.data[index])
  size_t bytes = channels * (floats ? 4 : 1);
  out += done * bytes;
  for (int i = done; i < count; i++, out += bytes) {
    if (!places->inside[i]) {
      memcpy(out, fill, bytes);
      continue;
    }
    int64_t at = (places->y[i] * frame.width + places->x[i]) * channels;
    int64_t right = places->x[i] + 1 < frame.width ? channels : 0;
    int64_t below = places->y[i] + 1 < frame.height ? frame.width * channels : 0;
    for (int64_t k = 0; k < channels; k++, at++) {
      float top = AT(at) + places->across[i] * (AT(at + right) - AT(at));
      float bottom = AT(at + below) + places->across[i] * (AT(at + below + right) - AT(at + below));
      float value = top + places->down[i] * (bottom - top);
      if (floats)
        ((float *)out)[k] = value;
      else
        out[k] = (int32_t)(value + 0.5f);
    }
  }
}

// A shift, or a shear along x, moves each row as a whole.
static void shift_row(Frame frame, const Warp *how, double row, size_t bytes, const uint8_t *fill,
                      uint8_t *out) {
  const double *m = how->matrix;
  double y = m[0] * row + m[2] - how->origin[0];
  double x = m[3] * row + m[5] + middle_of(how, 1, 0) - how->origin[1];
  int64_t width = how->size[1], shift = floor(CLAMP(x, -width, frame.width));
  int64_t low = MAX(shift, 0), high = MIN(shift + width, frame.width);
  repeat_pixel(fill, bytes, width, out);
  if (y >= 0 && y < frame.height)
    memcpy(out + (low - shift) * bytes, frame.data + ((int64_t)y * frame.width + low) * bytes,
           (high - low) * bytes);
}

VECTORISED static void warp_row(Frame frame, const Warp *how, double row, int32_t done,
                                size_t bytes, const uint8_t *fill, uint8_t *out) {
  const bool bilinear = how->bilinear;
  Places places;
  out += done * bytes;
  for (int32_t x = done, count; x < how->size[1]; x += count, out += count * bytes) {
    count = MIN(PLACES_AT_ONCE, how->size[1] - x);
    if (how->projective)
      find_places(frame, how, bilinear, true, row, x, count, &places);
    else if (bilinear)
      find_places(frame, how, true, false, row, x, count, &places);
    else
      find_places(frame, how, false, false, row, x, count, &places);
    if (bilinear && frame.type == TF_FLOAT)
      blend_four(frame, &places, 0, count, frame.channels, true, fill, out);
    else if (bilinear && frame.channels == 3)
      blend_four(frame, &places, blend_most_places(frame, &places, count, fill, out), count, 3, false,
                 fill, out);
    else if (bilinear)
      blend_four(frame, &places, 0, count, frame.channels, false, fill, out);
    else if (bytes == 1)
      copy_nearest(frame, &places, count, 1, fill, out);
    else if (bytes == 3)
      copy_nearest(frame, &places, count, 3, fill, out);
    else if (bytes == 4)
      copy_nearest(frame, &places, count, 4, fill, out);
    else
      copy_nearest(frame, &places, count, bytes, fill, out);
  }
}

// Where rows and columns stay apart, each is placed once. Tells how many columns it has done.
static int32_t scale_columns(Frame frame, const Warp *how, RowPlace *rows, const uint8_t *fill,
                             uint8_t *out) {
  Warp down = *how, across = *how;  // Each holds the other axis at the frame's first pixel.
  down.matrix[4] = 0, down.matrix[5] = how->origin[1];
  across.matrix[0] = 0, across.matrix[2] = how->origin[0];
  Places places;
  for (int32_t y = 0; y < how->size[0]; y++) {
    find_places(frame, &down, true, false, middle_of(how, 0, y), 0, 1, &places);
    bool reads_last = places.inside[0] && places.y[0] + 2 >= frame.height;
    rows[y] = (RowPlace){places.y[0], places.inside[0], places.down[0], reads_last};
  }
  int32_t x = 0;
  for (int done = 1; done; x += done) {
    int count = MIN(PLACES_AT_ONCE, how->size[1] - x);
    find_places(frame, &across, true, false, 0, x, count, &places);
    done = blend_most_columns(frame, &places, count, rows, how->size, fill, out + 3 * (int64_t)x);
  }
  return x;
}

uint8_t *pixel_of(Call *call, Frame frame, const double *values) {
  size_t bytes = TF_DataTypeSize(frame.type);
  uint8_t *pixel = call_buffer(call, frame.channels, bytes);
  for (int64_t k = 0; pixel && k < frame.channels; k++) {
    float real = values[MIN(k, 3)];
    int64_t whole = CLAMP(values[MIN(k, 3)], -1e18, 1e18);
    memcpy(pixel + k * bytes, frame.type == TF_FLOAT ? (void *)&real : &whole, bytes);
  }
  return pixel;
}

const char *warp(Call *call, Frame frame, const Warp *how, const double *values, uint8_t *out) {
  REQUIRE(!how->bilinear || frame.type == TF_UINT8 || frame.type == TF_FLOAT,
          "only uint8 and float32 can be filtered");
  const uint8_t *fill = pixel_of(call, frame, values);
  REQUIRE(fill, OUT_OF_MEMORY);
  size_t bytes = frame.channels * TF_DataTypeSize(frame.type);
  bool shifts = !(how->bilinear || how->projective || how->flip[1]) && how->matrix[1] == 0 &&
                how->matrix[4] == 1;
  bool scales = how->bilinear && !how->projective && how->matrix[1] == 0 && how->matrix[3] == 0;
  RowPlace *rows = scales && bytes == 3 ? call_buffer(call, how->size[0], sizeof(RowPlace)) : NULL;
  int32_t done = rows ? scale_columns(frame, how, rows, fill, out) : 0;
  for (int32_t y = 0; y < how->size[0]; y++, out += how->size[1] * bytes) {
    if (shifts)
      shift_row(frame, how, middle_of(how, 0, y), bytes, fill, out);
    else
      warp_row(frame, how, middle_of(how, 0, y), rows && rows[y].is_left ? 0 : done, bytes, fill, out);
  }
  return NULL;
}

static const char *warp_tensor(Call *call) {
  const Tensor *frames = &call->inputs[0], *matrix = &call->inputs[1], *window = &call->inputs[2],
               *fill = &call->inputs[3];
  Warp how = {0};
  REQUIRE(frames->rank >= 3, "the frames must be HxWxC");
  REQUIRE(window->count * sizeof(int32_t) == offsetof(Warp, matrix) && fill->count == 4 &&
              (matrix->count == 6 || matrix->count == 9),
          "the warp has the wrong length");
  memcpy(&how, window->data, offsetof(Warp, matrix));
  memcpy(how.matrix, matrix->data, matrix->count * sizeof(double));
  for (int i = 0; i < 9; i++)
    REQUIRE(fabs(how.matrix[i]) < 1e18 && !isnan(((const double *)fill->data)[i % 4]),
            "the warp holds no number");
  const int64_t *own = frames->dims + frames->rank - 3;
  REQUIRE(MIN(own[0], own[1]) > 0 && MAX(own[0], own[1]) <= INT32_MAX &&
              MIN(how.size[0], how.size[1]) >= 0,
          "the warp has a size out of range");

  int64_t dims[MAX_RANK];
  memcpy(dims, frames->dims, sizeof(dims));
  dims[frames->rank - 3] = how.size[0], dims[frames->rank - 2] = how.size[1];
  uint8_t *out = call_output(call, frames->type, frames->rank, dims);
  REQUIRE(out, OUT_OF_MEMORY);
  Frame frame = {(uint8_t *)frames->data, own[0], own[1], own[2], frames->type};
  for (int64_t done = 0; done < frames->count; done += count_of(frame)) {
    TRY(warp(call, frame, &how, fill->data, out));
    frame.data += count_of(frame) * frames->item_bytes;
    out += (int64_t)how.size[0] * how.size[1] * frame.channels * frames->item_bytes;
  }
  return NULL;
}

REGISTER(warp_tensor, .name = "TfextWarp", .attrs = {FRAME_TYPES},
         .inputs = {"frames: T", "matrix: double", "window: int32", "fill: double"},
         .outputs = {"warped: T"})

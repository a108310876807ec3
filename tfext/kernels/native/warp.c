// TfextWarp. Each output pixel is traced back through the matrix to its position in the frame.
// Warps that only shift rows, or only scale, have faster paths that give the same bits.
#include "warp.h"

#include <math.h>
#include <string.h>

#include "rows.h"

// Returns where an output pixel's middle lies along one axis of the warped image.
INLINE double middle_of(const Warp *params, int axis, double index) {
  return params->start[axis] + (params->flip[axis] ? params->size[axis] - 1.0 - index : index) +
         0.5;
}

// Traces `count` pixels of an output row, from the column `start` on, back to the frame.
INLINE void find_sources(Frame frame, const Warp *params, bool bilinear, bool projective,
                         double row, int32_t start, int count, SourcePositions *restrict sources) {
  const double *m = params->matrix, height = frame.height, width = frame.width;
  const double y0 = m[0] * row + m[2], x0 = m[3] * row + m[5], w0 = m[6] * row + m[8];
  const double dy = m[1], dx = m[4], dw = m[7], top = params->origin[0], left = params->origin[1];
  const double first = middle_of(params, 1, start), step = params->flip[1] ? -1 : 1;
  for (int i = 0; i < count; i++) {
    double column = first + step * i, y = y0 + dy * column, x = x0 + dx * column;
    if (projective) {
      y /= w0 + dw * column;
      x /= w0 + dw * column;
    }
    y -= top;
    x -= left;
    if (!bilinear) {  // Whatever is outside comes to -1, or to the side's length.
      y = y >= 0 ? y : -1;
      x = x >= 0 ? x : -1;
      sources->y[i] = y < height ? y : height;
      sources->x[i] = x < width ? x : width;
      continue;
    }
    sources->inside[i] = (y >= 0) & (y < height) & (x >= 0) & (x < width);
    y -= 0.5;
    x -= 0.5;
    y = y > 0 ? y : 0;
    x = x > 0 ? x : 0;
    y = y < height - 1 ? y : height - 1;
    x = x < width - 1 ? x : width - 1;
    sources->y[i] = y;
    sources->x[i] = x;
    sources->down[i] = y - sources->y[i];
    sources->across[i] = x - sources->x[i];
  }
}

INLINE void copy_nearest(Frame frame, const SourcePositions *sources, int count, size_t bytes,
                         const uint8_t *fill, uint8_t *restrict out) {
  for (int i = 0; i < count; i++) {
    uint32_t y = sources->y[i], x = sources->x[i];
    bool inside = y < frame.height && x < frame.width;
    memcpy(out + i * bytes, inside ? frame.data + (y * frame.width + x) * bytes : fill, bytes);
  }
}

// Interpolates the pixels from `done` up to `count` between their four neighbours.
INLINE void blend_four(Frame frame, const SourcePositions *sources, int done, int count,
                       int64_t channels, bool floats, const uint8_t *fill, uint8_t *restrict out) {
#define VALUE_AT(index) (floats ? ((const float *)frame.data)[index] : frame.data[index])
  size_t bytes = channels * (floats ? 4 : 1);
  out += done * bytes;
  for (int i = done; i < count; i++, out += bytes) {
    if (!sources->inside[i]) {
      memcpy(out, fill, bytes);
      continue;
    }
    int64_t offset = (sources->y[i] * frame.width + sources->x[i]) * channels;
    int64_t right = sources->x[i] + 1 < frame.width ? channels : 0;
    int64_t below = sources->y[i] + 1 < frame.height ? frame.width * channels : 0;
    for (int64_t k = 0; k < channels; k++, offset++) {
      float top =
          VALUE_AT(offset) + sources->across[i] * (VALUE_AT(offset + right) - VALUE_AT(offset));
      float bottom =
          VALUE_AT(offset + below) +
          sources->across[i] * (VALUE_AT(offset + below + right) - VALUE_AT(offset + below));
      float value = top + sources->down[i] * (bottom - top);
      if (floats)
        ((float *)out)[k] = value;
      else
        out[k] = (int32_t)(value + 0.5f);
    }
  }
}

// A shift, or a shear along x, moves each row as a whole.
static void shift_row(Frame frame, const Warp *params, double row, size_t bytes,
                      const uint8_t *fill, uint8_t *out) {
  const double *m = params->matrix;
  double y = m[0] * row + m[2] - params->origin[0];
  double x = m[3] * row + m[5] + middle_of(params, 1, 0) - params->origin[1];
  int64_t width = params->size[1], shift = floor(CLAMP(x, -width, frame.width));
  int64_t low = MAX(shift, 0), high = MIN(shift + width, frame.width);
  repeat_pixel(fill, bytes, width, out);
  if (y >= 0 && y < frame.height)
    memcpy(out + (low - shift) * bytes, frame.data + ((int64_t)y * frame.width + low) * bytes,
           (high - low) * bytes);
}

// The general loop. It makes one output row, but for its first `done` columns.
VECTORISED static void warp_row(Frame frame, const Warp *params, double row, int32_t done,
                                size_t bytes, const uint8_t *fill, uint8_t *out) {
  const bool bilinear = params->bilinear;
  SourcePositions sources;
  out += done * bytes;
  for (int32_t x = done, count; x < params->size[1]; x += count, out += count * bytes) {
    count = MIN(PIXELS_AT_ONCE, params->size[1] - x);
    if (params->projective)
      find_sources(frame, params, bilinear, true, row, x, count, &sources);
    else if (bilinear)
      find_sources(frame, params, true, false, row, x, count, &sources);
    else
      find_sources(frame, params, false, false, row, x, count, &sources);
    if (bilinear && frame.type == TF_FLOAT)
      blend_four(frame, &sources, 0, count, frame.channels, true, fill, out);
    else if (bilinear && frame.channels == 3)
      blend_four(frame, &sources, blend_most_pixels(frame, &sources, count, fill, out), count, 3,
                 false, fill, out);
    else if (bilinear)
      blend_four(frame, &sources, 0, count, frame.channels, false, fill, out);
    else if (bytes == 1)
      copy_nearest(frame, &sources, count, 1, fill, out);
    else if (bytes == 3)
      copy_nearest(frame, &sources, count, 3, fill, out);
    else if (bytes == 4)
      copy_nearest(frame, &sources, count, 4, fill, out);
    else
      copy_nearest(frame, &sources, count, bytes, fill, out);
  }
}

// For a warp that only scales and shifts, each row and each column is traced only once. Returns how
// many columns it has done.
static int32_t scale_columns(Frame frame, const Warp *params, SourceRow *rows, const uint8_t *fill,
                             uint8_t *out) {
  Warp down = *params, across = *params;  // Each holds the other axis at the frame's first pixel.
  down.matrix[4] = 0;
  down.matrix[5] = params->origin[1];
  across.matrix[0] = 0;
  across.matrix[2] = params->origin[0];
  SourcePositions sources;
  for (int32_t y = 0; y < params->size[0]; y++) {
    find_sources(frame, &down, true, false, middle_of(params, 0, y), 0, 1, &sources);
    bool reads_last = sources.inside[0] && sources.y[0] + 2 >= frame.height;
    rows[y] = (SourceRow){sources.y[0], sources.inside[0], sources.down[0], reads_last};
  }
  int32_t x = 0;
  for (int done = 1; done; x += done) {
    int count = MIN(PIXELS_AT_ONCE, params->size[1] - x);
    find_sources(frame, &across, true, false, 0, x, count, &sources);
    done =
        blend_most_columns(frame, &sources, count, rows, params->size, fill, out + 3 * (int64_t)x);
  }
  return x;
}

uint8_t *make_fill_pixel(Call *call, Frame frame, const double *values) {
  size_t bytes = TF_DataTypeSize(frame.type);
  uint8_t *pixel = call_buffer(call, frame.channels, bytes);
  for (int64_t k = 0; pixel && k < frame.channels; k++) {
    float as_float = values[MIN(k, 3)];
    int64_t as_integer = CLAMP(values[MIN(k, 3)], -1e18, 1e18);
    memcpy(pixel + k * bytes, frame.type == TF_FLOAT ? (void *)&as_float : &as_integer, bytes);
  }
  return pixel;
}

const char *warp(Call *call, Frame frame, const Warp *params, const double *values, uint8_t *out) {
  REQUIRE(!params->bilinear || frame.type == TF_UINT8 || frame.type == TF_FLOAT,
          "only uint8 and float32 can be filtered");
  const uint8_t *fill = make_fill_pixel(call, frame, values);
  REQUIRE(fill, OUT_OF_MEMORY);
  size_t bytes = frame.channels * TF_DataTypeSize(frame.type);
  bool shifts = !(params->bilinear || params->projective || params->flip[1]) &&
                params->matrix[1] == 0 && params->matrix[4] == 1;
  bool scales =
      params->bilinear && !params->projective && params->matrix[1] == 0 && params->matrix[3] == 0;
  SourceRow *rows =
      scales && bytes == 3 ? call_buffer(call, params->size[0], sizeof(SourceRow)) : NULL;
  int32_t done = rows ? scale_columns(frame, params, rows, fill, out) : 0;
  for (int32_t y = 0; y < params->size[0]; y++, out += params->size[1] * bytes) {
    if (shifts)
      shift_row(frame, params, middle_of(params, 0, y), bytes, fill, out);
    else
      warp_row(frame, params, middle_of(params, 0, y), rows && rows[y].is_skipped ? 0 : done, bytes,
               fill, out);
  }
  return NULL;
}

static const char *warp_tensor(Call *call) {
  const Tensor *frames = &call->inputs[0], *matrix = &call->inputs[1], *window = &call->inputs[2],
               *fill = &call->inputs[3];
  Warp params = {0};
  REQUIRE(frames->rank >= 3, "the frames must be HxWxC");
  REQUIRE(window->count * sizeof(int32_t) == offsetof(Warp, matrix) && fill->count == 4 &&
              (matrix->count == 6 || matrix->count == 9),
          "the warp has the wrong length");
  memcpy(&params, window->data, offsetof(Warp, matrix));
  memcpy(params.matrix, matrix->data, matrix->count * sizeof(double));
  for (int i = 0; i < 9; i++)
    REQUIRE(fabs(params.matrix[i]) < 1e18 && !isnan(((const double *)fill->data)[i % 4]),
            "the warp holds no number");
  const int64_t *frame_dims = frames->dims + frames->rank - 3;
  REQUIRE(MIN(frame_dims[0], frame_dims[1]) > 0 && MAX(frame_dims[0], frame_dims[1]) <= INT32_MAX &&
              MIN(params.size[0], params.size[1]) >= 0,
          "the warp has a size out of range");

  int64_t dims[MAX_RANK];
  memcpy(dims, frames->dims, sizeof(dims));
  dims[frames->rank - 3] = params.size[0];
  dims[frames->rank - 2] = params.size[1];
  uint8_t *out = call_output(call, frames->type, frames->rank, dims);
  REQUIRE(out, OUT_OF_MEMORY);
  Frame frame = {(uint8_t *)frames->data, frame_dims[0], frame_dims[1], frame_dims[2],
                 frames->type};
  for (int64_t done = 0; done < frames->count; done += count_of(frame)) {
    TRY(warp(call, frame, &params, fill->data, out));
    frame.data += count_of(frame) * frames->item_bytes;
    out += (int64_t)params.size[0] * params.size[1] * frame.channels * frames->item_bytes;
  }
  return NULL;
}

REGISTER(warp_tensor, .name = "TfextWarp", .attrs = {FRAME_TYPES},
         .inputs = {"frames: T", "matrix: double", "window: int32", "fill: double"},
         .outputs = {"warped: T"})

// Runs the steps that decoder.h describes, from the file's bytes to the planes of a window.
#include "decoder.h"

#ifdef OWN_DECODER
#include "cache.h"

// Takes the file's seek points from the cache, or else surveys it. NULL declines the file.
static const SeekPoint *find_seek_points(Call *call, const Scan *scan, const Bits *bits,
                                         HuffmanTables *tables) {
  size_t count = (size_t)scan->rows * seek_points_per_row(scan);
  SeekPoint *seek_points = call_buffer(call, count, sizeof(SeekPoint));
  if (!seek_points) return NULL;
  Hash key;
  bool has_key = cache_key(scan->file, &key);
  if (has_key && cache_look_up(key, seek_points, count)) return seek_points;
  if (!survey(call, scan, bits, tables, seek_points)) return NULL;
  if (has_key) cache_insert(key, seek_points, count);
  return seek_points;
}

// Returns the MCUs that a window needs. Upsampling also reads the samples next to it.
static Box mcus_around(const Scan *scan, Box window) {
  int height = mcu_height(scan->components), width = mcu_width(scan->components);
  int more_y = chroma_shift_y(scan), more_x = chroma_shift_x(scan);
  return (Box){
      .top = MAX(window.top - more_y, 0) / height,
      .left = MAX(window.left - more_x, 0) / width,
      .bottom = MIN((window.bottom - 1 + more_y) / height + 1, scan->rows),
      .right = MIN((window.right - 1 + more_x) / width + 1, scan->columns),
  };
}

static bool make_plane(Call *call, const Component *component, Box mcus, Plane *plane) {
  int64_t height = mcu_height(component), width = mcu_width(component);
  plane->stride = (mcus.right - mcus.left) * width;
  plane->origin = SLACK - mcus.top * height * plane->stride - mcus.left * width;
  plane->data = call_buffer(call, (mcus.bottom - mcus.top) * height * plane->stride + 2 * SLACK, 1);
  return plane->data;
}

bool decode_planes(Call *call, const Scan *scan, Box window, Plane planes[3]) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2") ||
      !__builtin_cpu_supports("bmi") || !__builtin_cpu_supports("pclmul"))
    return false;
  Bits bits;
  HuffmanTables *tables = make_tables(call, scan);
  if (!tables || !unstuff(call, scan, &bits)) return false;
  const SeekPoint *seek_points = find_seek_points(call, scan, &bits, tables);
  if (!seek_points) return false;
  Box mcus = mcus_around(scan, window);
  for (int c = 0; c < scan->num_components; c++)
    if (!make_plane(call, &scan->components[c], mcus, &planes[c])) return false;
  if (!fill_planes(scan, &bits, tables, seek_points, mcus, planes)) return false;
  tfext_jpeg_counts.decoded++;
  return true;
}

#endif

// Renders one batch on several threads at once, for ThreadSanitizer: `make tsan`.
//
// It stands in for TensorFlow, whose own locks that tool cannot see. So what it checks is all that
// the calls share: the batch, the JPEG cache and the pool of buffers.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include "batch.c"  // For its static functions.
#include "jpeg/cache.h"

void tfext_use_libdeflate(void *const *functions);

enum { ROWS = 24, THREADS = 6, FILES = 5, ROUNDS = 4, HEIGHT = 600, WIDTH = 700, SIDE = 45 };

static size_t size_of_type(TF_DataType type) { return type == TF_FLOAT ? 4 : 1; }
static const char *string_data(const TF_TString *string) { return string->data; }
static size_t string_size(const TF_TString *string) { return string->capacity; }
static void refuse_message(TF_TString *string, const char *text, size_t size) {
  (void)string;
  fprintf(stderr, "A file %.*s.\n", (int)size, text);
  exit(1);
}

// The first file is progressive, and so goes to libjpeg.
static TF_TString make_jpeg(int number) {
  struct jpeg_compress_struct jpeg;
  struct jpeg_error_mgr errors;
  unsigned char *data = NULL, row[WIDTH * 3];
  unsigned long size = 0;
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  jpeg_mem_dest(&jpeg, &data, &size);
  jpeg.image_height = HEIGHT;
  jpeg.image_width = WIDTH;
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  if (!number) jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  for (int y = 0; y < HEIGHT; y++) {
    for (int x = 0; x < WIDTH * 3; x++) row[x] = x / 5 + y * number + rand() % 16;
    jpeg_write_scanlines(&jpeg, (JSAMPROW[]){row}, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  return (TF_TString){.capacity = size, .data = (char *)data};
}

static Tensor rows_of(const void *data, TF_DataType type, int64_t per_row, size_t item_bytes) {
  return (Tensor){type, 2, {ROWS, per_row}, ROWS * per_row, item_bytes, data};
}

static Tensor vector_of(const void *data, TF_DataType type, int64_t count, size_t item_bytes) {
  return (Tensor){type, 1, {count}, count, item_bytes, data};
}

typedef struct {
  const Inputs *inputs;
  int first_row, step;
} Share;

// Neighbouring rows go to different threads, so that a write beyond a region is a race.
static void *render_share(void *argument) {
  const Share *share = argument;
  for (int row = share->first_row; row < ROWS; row += share->step) {
    bool ok;
    const char *problem = fill_region(share->inputs, row, &ok, NULL);
    if (problem) refuse_message(NULL, problem, strlen(problem));
  }
  end_streaming();
  return NULL;
}

static void *render_on_threads(Inputs inputs, int count) {
  inputs.batch.data = calloc(inputs.batch.count, inputs.batch.item_bytes);
  pthread_t threads[THREADS];
  Share shares[THREADS];
  for (int i = 0; i < count; i++) {
    shares[i] = (Share){&inputs, i, count};
    pthread_create(&threads[i], NULL, render_share, &shares[i]);
  }
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  return (void *)inputs.batch.data;
}

int main(void) {
  TF_DataTypeSize = size_of_type;
  TF_StringGetDataPointer = string_data;
  TF_StringGetSize = string_size;
  TF_StringCopy = refuse_message;
  tfext_use_libdeflate((void *[]){NULL, NULL, NULL, abort});  // No PNG is read.
  tfext_remember_jpegs(3000, "sixteen letters.");             // Too little for all the files.

  TF_TString files[ROWS];
  Origin origins[ROWS];
  View views[ROWS];
  Instruction programs[ROWS];
  bool ok[ROWS];
  int64_t bounds[ROWS + 1] = {0};
  for (int row = 0; row < ROWS; row++) {
    files[row] = row < FILES ? make_jpeg(row) : files[row % FILES];
    origins[row] = (Origin){.reduction = 1, .frames = 1};
    int32_t height = SIDE - row % 2, width = SIDE - row % 3 / 2;
    views[row] = (View){.window_start = {row, row},
                        .window_size = {HEIGHT - 50, WIDTH - 150},
                        .scaled = {height, width},
                        .high = {height, width},
                        .size = {height, width},
                        .orientation = row % 8 + 1,
                        .filter = row % NUM_FILTERS};
    if (is_transposed(&views[row])) views[row].window_size[1] = HEIGHT - 50;
    programs[row] = (Instruction){row % NUM_CODES == TABLE ? BLUR : row % NUM_CODES, {0.7}};
    ok[row] = row != 7;
    bounds[row + 1] = bounds[row] + SIDE * SIDE * 3;
  }

  const float table[] = {0, 255, 2, -1, -1, 1}, zero = 0;
  for (int round = 0; round < ROUNDS; round++) {
    bool normalizes = round & 1, has_program = round & 2;
    TF_DataType type = normalizes ? TF_FLOAT : TF_UINT8;
    BatchLayout layout = {3, SIDE, SIDE, {.merge = 1, .planar = normalizes, .copies = 1}};
    Inputs inputs = {
        .data = rows_of(files, TF_STRING, 1, 0),
        .origins = rows_of(origins, TF_INT32, sizeof(Origin) / 4, 4),
        .views = rows_of(views, TF_INT32, sizeof(View) / 4, 4),
        .programs = rows_of(programs, TF_DOUBLE, has_program * (1 + NUM_VALUES), 8),
        .tables = rows_of(table, TF_UINT8, 0, 1),
        .ok = rows_of(ok, TF_BOOL, 1, 1),
        .bounds = vector_of(bounds, TF_DOUBLE, ROWS + 1, 8),
        .options = vector_of(&(DecodeOptions){.channels = 3}, TF_INT32, sizeof(DecodeOptions) / 4, 4),
        .fill = vector_of(&zero, TF_UINT8, 1, 1),
        .normalization = {TF_FLOAT, 2, {6, 1}, 6 * normalizes, 4, table},
        .layout = vector_of(&layout, TF_INT32, sizeof(layout) / 4, 4),
        .padding = vector_of(&zero, type, 1, size_of_type(type)),
        .batch = vector_of(NULL, type, bounds[ROWS], size_of_type(type)),
    };
    void *shared = render_on_threads(inputs, THREADS), *alone = render_on_threads(inputs, 1);
    if (memcmp(shared, alone, bounds[ROWS] * size_of_type(type))) {
      fprintf(stderr, "In round %d, the threads gave other pixels than one did.\n", round);
      return 1;
    }
    free(shared);
    free(alone);
  }
  printf("%d batches came out the same on %d threads as on one.\n", ROUNDS, THREADS);
}

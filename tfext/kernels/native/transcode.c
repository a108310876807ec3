// TfextTranscode: JSON and .npy files as tf.train.Examples, through transcoding.py.
#include <string.h>

#include "hook.h"
#include "kernel.h"

// As transcoding.py declares it.
typedef struct {
  Bytes wanted, *files;
  int64_t count;
  TF_TString *outputs[2];
  bool (*deliver)(void *question, int64_t output, int64_t row, const char *data, size_t size);
  bool is_answered;
} Question;

static Hook python = {PTHREAD_RWLOCK_INITIALIZER, NULL};

EXPORTED void tfext_use_transcoder(void (*answer)(void *)) { set_hook(&python, answer); }

static bool deliver(void *question, int64_t output, int64_t row, const char *data, size_t size) {
  uint8_t *room = size ? string_room(((Question *)question)->outputs[output] + row, size) : NULL;
  if (room) memcpy(room, data, size);
  return room || !size;
}

static const char *transcode(Call *call) {
  const Tensor *files = &call->inputs[0], *wanted = &call->inputs[1];
  REQUIRE(wanted->count == 1, "it takes one description");
  Question question = {string_at(wanted, 0), NULL, files->count, {0}, deliver, false};
  for (int i = 0; i < 2; i++)
    REQUIRE(question.outputs[i] = call_output(call, TF_STRING, 1, &files->count), OUT_OF_MEMORY);
  REQUIRE(question.files = call_buffer(call, files->count + 1, sizeof(Bytes)), OUT_OF_MEMORY);
  for (int64_t i = 0; i < files->count; i++) question.files[i] = string_at(files, i);
  REQUIRE(call_hook(&python, &question), "it needs Python: call tfext.ops.load_kernels() first");
  return question.is_answered ? NULL : OUT_OF_MEMORY;
}

REGISTER(transcode, .name = "TfextTranscode", .inputs = {"files: string", "wanted: string"},
         .outputs = {"examples: string", "notes: string"})

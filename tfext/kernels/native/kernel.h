// The framework that every kernel uses: registration, inputs and outputs, and scratch memory.
//
// A kernel is one function of a `Call`. It checks its inputs with REQUIRE, allocates its outputs
// with `call_output`, fills them, and returns NULL. REGISTER makes it a TensorFlow op. channels.c
// is a short example. Any graph may call an op, so a kernel trusts no shape or value that it is
// given.
#pragma once

#include <stdbool.h>

#include "tensorflow.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(x, low, high) MIN(MAX(x, low), high)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EXPORTED __attribute__((visibility("default")))

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(TFEXT_PORTABLE)
#define X86_VARIANTS
#endif

// Compiles a loop for AVX2 as well; the dynamic loader picks what the processor can run. Older
// releases of clang cannot call such a function from another file: the call fails to link, or, if
// the declaration has the attribute too, runs the wrong code. ThreadSanitizer crashes in the picking.
#if defined(X86_VARIANTS) && (!defined(__clang__) || __clang_major__ >= 19) && \
    !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

enum { MAX_INPUTS = 16, MAX_OUTPUTS = 6, MAX_RANK = 8 };

// An input of a kernel. `count` is its number of values.
typedef struct {
  TF_DataType type;
  int rank;
  int64_t dims[MAX_RANK], count;
  size_t item_bytes;  // 0 for strings.
  const void *data;
} Tensor;

typedef struct {
  const uint8_t *data;
  size_t size;
} Bytes;

// The scratch memory of one call, which scratch.c manages.
typedef struct {
  char *block;
  size_t used;
  void *pieces;
} Scratch;

// One run of a kernel.
typedef struct {
  int num_inputs;
  Tensor inputs[MAX_INPUTS];
  // The rest belongs to kernel.c.
  TF_OpKernelContext *context;
  TF_Status *status;
  TF_Tensor *input_handles[MAX_INPUTS], *outputs[MAX_OUTPUTS];
  int num_outputs;
  Scratch scratch;
} Call;

// A kernel returns NULL, or a message about how it was called, which TensorFlow then throws. What
// is wrong with the user's data goes into its outputs instead.
typedef const char *Kernel(Call *);
extern const char OUT_OF_MEMORY[];

// Both leave the function with a message: if the condition fails, or if the step returns one.
#define REQUIRE(condition, problem) \
  if (!(condition)) return problem
#define TRY(step)                    \
  do {                               \
    const char *problem_ = step;     \
    if (problem_) return problem_;   \
  } while (0)

Bytes string_at(const Tensor *strings, int64_t index);
// Makes an empty string `size` bytes long, and returns them to be filled. NULL if memory is short.
uint8_t *string_room(TF_TString *, size_t size);
// The same for a string of `call_output_pooled_strings`.
uint8_t *pooled_string_room(TF_TString *, size_t size);

// Allocates the next output, in the order of the Signature. NULL if memory is short.
void *call_output(Call *, TF_DataType, int rank, const int64_t *dims);
// The same for strings, of which the long ones go back to the pool when the tensor is freed.
TF_TString *call_output_pooled_strings(Call *, const Tensor *shaped_like);
// Makes an input the only output, with no copy.
void call_forward(Call *, int input);
// Both allocate memory that lasts until the kernel returns, or give NULL. Only scratch is zeroed.
void *call_scratch(Call *, size_t count, size_t item_bytes);
void *call_buffer(Call *, size_t count, size_t item_bytes);
// Frees all of that memory. More may be allocated afterwards.
void release_scratch(Scratch *);

// Makes the next two outputs: whether the data is ok, and a message about it, which may be NULL.
const char *call_output_status(Call *, bool ok, const char *message);

// An op's definition, in TensorFlow's notation. SavedModels store these names, so none may change.
// In them `tone` is a normalization table, `sound` and `note` are `ok` and `message`, `shares` are
// fractions, and `places` are centres.
typedef struct {
  const char *name, *attrs[3], *inputs[MAX_INPUTS + 1], *outputs[MAX_OUTPUTS + 1];
  bool is_stateful;
} Signature;

void call_kernel(Kernel *, TF_OpKernelContext *);
void register_kernel(const Signature *, void (*compute)(void *, TF_OpKernelContext *));

// Registers `kernel` under a Signature when the library is loaded.
#define REGISTER(kernel, ...)                                               \
  static void compute_##kernel(void *state, TF_OpKernelContext *context) {  \
    (void)state;                                                            \
    call_kernel(kernel, context);                                           \
  }                                                                         \
  __attribute__((constructor)) static void register_##kernel(void) {        \
    register_kernel(&(Signature){__VA_ARGS__}, compute_##kernel);           \
  }

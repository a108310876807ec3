// What every kernel shares: registration, its inputs and outputs, and scratch memory.
#pragma once

#include <stdbool.h>

#include "tensorflow.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(x, low, high) MIN(MAX(x, low), high)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EXPORTED __attribute__((visibility("default")))

// Compiles a loop for AVX2 as well; the dynamic loader picks what the processor can run.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(TFEXT_PORTABLE)
#define X86_VARIANTS
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

enum { MAX_INPUTS = 16, MAX_OUTPUTS = 6, MAX_RANK = 8 };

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

typedef struct {
  char *block;
  size_t used;
  void *pieces;
} Scratch;

typedef struct {
  int num_inputs;
  Tensor inputs[MAX_INPUTS];
  // The rest belongs to kernel.c.
  TF_OpKernelContext *context;
  TF_Status *status;
  TF_Tensor *outputs[MAX_OUTPUTS];
  int num_outputs;
  Scratch scratch;
} Call;

// A kernel returns NULL, or what is wrong with how it was called. That throws. What is wrong with
// the user's data goes into its outputs instead.
typedef const char *Kernel(Call *);
extern const char OUT_OF_MEMORY[];

#define REQUIRE(condition, problem) \
  if (!(condition)) return problem
#define TRY(step)                    \
  do {                               \
    const char *problem_ = step;     \
    if (problem_) return problem_;   \
  } while (0)

Bytes string_at(const Tensor *strings, int64_t index);
// Gives an empty string room for so many bytes, to be written in place. NULL if memory is short.
uint8_t *string_room(TF_TString *, size_t size);

// These give NULL when memory is short. Outputs are made in the order of the Signature.
void *call_output(Call *, TF_DataType, int rank, const int64_t *dims);
// Both last until the kernel returns, and only scratch is zeroed.
void *call_scratch(Call *, size_t count, size_t item_bytes);
void *call_buffer(Call *, size_t count, size_t item_bytes);
void release_scratch(Scratch *);

// Makes the next two outputs: whether the data is sound, and a note on it, which may be NULL.
const char *call_verdict(Call *, bool sound, const char *note);

typedef struct {
  const char *name, *attrs[3], *inputs[8], *outputs[MAX_OUTPUTS + 1];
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

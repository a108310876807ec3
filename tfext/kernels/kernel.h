// What every kernel shares: registration, its inputs, its one output, and scratch memory.
#pragma once

#include <stdbool.h>

#include "tensorflow.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(x, low, high) MIN(MAX(x, low), high)
#define INLINE static inline __attribute__((always_inline))

// Compiles a loop for AVX2 as well; the dynamic loader picks what the processor can run.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(TFEXT_PORTABLE)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

enum { MAX_INPUTS = 16, MAX_RANK = 4, MAX_SCRATCH = 16 };

typedef struct {
  TF_DataType type;
  int rank;
  int64_t dims[MAX_RANK], count;
  size_t item_bytes;
  const void *data;
} Tensor;

typedef struct {
  int num_inputs;
  Tensor inputs[MAX_INPUTS];
  // The rest belongs to kernel.c.
  TF_Tensor *output;
  void *scratch[MAX_SCRATCH];
  int num_scratch;
} Call;

// A kernel returns NULL, or what is wrong.
typedef const char *Kernel(Call *);
extern const char OUT_OF_MEMORY[];

#define REQUIRE(condition, problem) \
  if (!(condition)) return problem

// Both give NULL when memory is short. Scratch is zeroed, and lasts until the kernel returns.
void *call_output(Call *, TF_DataType, int rank, const int64_t *dims);
void *call_scratch(Call *, size_t count, size_t item_bytes);

typedef struct {
  const char *name, *attrs[3], *inputs[6], *output;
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

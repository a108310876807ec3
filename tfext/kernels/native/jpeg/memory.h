// The places in files already seen, which all threads share.
#pragma once

#include "decoder.h"

#ifdef OWN_DECODER

typedef struct {
  uint64_t low, high;
} Hash;

// hash.c. Two files of n blocks of 16 bytes have the same hash for at most n of the 2^128 seeds.
Hash hash_of(Bytes, Hash seed);

// Tells whether anything is remembered at all, and if so gives the file's key.
bool key_of(Bytes file, Hash *key);
bool recall(Hash key, Place *places, size_t count);
void remember(Hash key, const Place *places, size_t count);

#endif

// Forgets everything, and from now on keeps so many bytes. The seed is 16 secret bytes.
void tfext_remember_jpegs(size_t bytes, const void *seed);

typedef struct {
  _Atomic int64_t decoded, recalled, bytes_kept;
} JpegCounts;
extern JpegCounts tfext_jpeg_counts;

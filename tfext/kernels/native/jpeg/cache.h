// A cache of the seek points of the files that have been seen, which all threads share.
#pragma once

#include "decoder.h"

#ifdef OWN_DECODER

typedef struct {
  uint64_t low, high;
} Hash;

// In hash.c. Two files of n blocks of 16 bytes have the same hash for at most n of the 2^128 seeds.
Hash hash_of(Bytes, Hash seed);

// Computes the file's key, unless the cache is off. Tells whether it did.
bool cache_key(Bytes file, Hash *key);
// Copies out the seek points under this key, and tells whether there were any.
bool cache_look_up(Hash key, SeekPoint *seek_points, size_t count);
// Offers seek points to the cache, which may decline them when it is full.
void cache_insert(Hash key, const SeekPoint *seek_points, size_t count);

#endif

// Empties the cache, and limits it to so many bytes. The seed is 16 secret bytes.
void tfext_remember_jpegs(size_t bytes, const void *seed);

// For the tests: the windows that our decoder has made, the cache's hits, and its size.
typedef struct {
  _Atomic int64_t decoded, cache_hits, cache_bytes;
} JpegCounts;
extern JpegCounts tfext_jpeg_counts;

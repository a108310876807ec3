// A hash table behind one mutex, with a limit on its bytes.
#include "cache.h"

EXPORTED JpegCounts tfext_jpeg_counts;

#ifndef OWN_DECODER

EXPORTED void tfext_remember_jpegs(size_t bytes, const void *seed) { (void)bytes, (void)seed; }

#else
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// Each epoch sees each file once. If a full cache made room for every new file, it would evict most
// files before they came again. So it admits only one miss in so many, and drifts to a new dataset.
enum { MISSES_PER_ADMISSION = 16, BYTES_PER_BUCKET = 2048, MALLOC_OVERHEAD = 24 };

typedef struct Entry {
  struct Entry *next;
  Hash key;
  size_t count;
  SeekPoint seek_points[];
} Entry;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
  Hash seed;
  Entry **buckets;
  size_t num_buckets, capacity, misses, next_to_evict;
} cache;

static size_t bytes_for(size_t count) {
  return MALLOC_OVERHEAD + sizeof(Entry) + count * sizeof(SeekPoint);
}

static bool has_room_for(size_t bytes) {
  return tfext_jpeg_counts.cache_bytes + bytes <= cache.capacity;
}

// Evicts entries until so many bytes fit. The keys are random, and so is what gets evicted.
static void make_room(size_t bytes) {
  while (!has_room_for(bytes)) {
    Entry **bucket = &cache.buckets[cache.next_to_evict++ % cache.num_buckets], *entry = *bucket;
    if (!entry) continue;
    *bucket = entry->next;
    tfext_jpeg_counts.cache_bytes -= bytes_for(entry->count);
    free(entry);
  }
}

static Entry *find(Hash key) {
  Entry *entry = cache.capacity ? cache.buckets[key.low % cache.num_buckets] : NULL;
  while (entry && memcmp(&entry->key, &key, sizeof(key))) entry = entry->next;
  return entry;
}

EXPORTED void tfext_remember_jpegs(size_t bytes, const void *seed) {
  pthread_mutex_lock(&mutex);
  make_room(cache.capacity);
  free(cache.buckets);
  memcpy(&cache.seed, seed, sizeof(Hash));
  cache.num_buckets = MIN(bytes / BYTES_PER_BUCKET + 1, 1 << 24);
  cache.buckets = calloc(cache.num_buckets, sizeof(Entry *));
  cache.capacity = cache.buckets ? bytes - MIN(bytes, cache.num_buckets * sizeof(Entry *)) : 0;
  pthread_mutex_unlock(&mutex);
}

bool cache_key(Bytes file, Hash *key) {
  pthread_mutex_lock(&mutex);
  bool is_on = cache.capacity;
  Hash seed = cache.seed;
  pthread_mutex_unlock(&mutex);
  if (is_on) *key = hash_of(file, seed);
  return is_on;
}

bool cache_look_up(Hash key, SeekPoint *seek_points, size_t count) {
  pthread_mutex_lock(&mutex);
  const Entry *entry = find(key);
  bool found = entry && entry->count == count;
  if (found) memcpy(seek_points, entry->seek_points, count * sizeof(SeekPoint));
  pthread_mutex_unlock(&mutex);
  tfext_jpeg_counts.cache_hits += found;
  return found;
}

void cache_insert(Hash key, const SeekPoint *seek_points, size_t count) {
  size_t bytes = bytes_for(count);
  pthread_mutex_lock(&mutex);
  if (bytes <= cache.capacity && !find(key) &&
      (has_room_for(bytes) || ++cache.misses % MISSES_PER_ADMISSION == 0)) {
    make_room(bytes);
    Entry **bucket = &cache.buckets[key.low % cache.num_buckets];
    Entry *entry = malloc(bytes - MALLOC_OVERHEAD);
    if (entry) {
      *entry = (Entry){*bucket, key, count};
      memcpy(entry->seek_points, seek_points, count * sizeof(SeekPoint));
      *bucket = entry;
      tfext_jpeg_counts.cache_bytes += bytes;
    }
  }
  pthread_mutex_unlock(&mutex);
}

#endif

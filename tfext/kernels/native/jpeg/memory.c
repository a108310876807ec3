#include "memory.h"

EXPORTED JpegCounts tfext_jpeg_counts;

#ifndef OWN_DECODER

EXPORTED void tfext_remember_jpegs(size_t bytes, const void *seed) { (void)bytes, (void)seed; }

#else
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// Each epoch sees each file once. If a full memory made room for every newcomer, it would forget
// most files before their next turn. So it does that for a few, and drifts to a new dataset.
enum { NEWCOMERS_FOR_A_PLACE = 16, BYTES_A_BUCKET = 2048, MALLOC_OVERHEAD = 24 };

typedef struct Entry {
  struct Entry *next;
  Hash key;
  size_t count;
  Place places[];
} Entry;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
  Hash seed;
  Entry **buckets;
  size_t num_buckets, room, newcomers, next_to_forget;
} memory;

static size_t bytes_for(size_t count) {
  return MALLOC_OVERHEAD + sizeof(Entry) + count * sizeof(Place);
}

static bool has_room_for(size_t bytes) {
  return tfext_jpeg_counts.bytes_kept + bytes <= memory.room;
}

// The keys are random, and so is whatever this forgets.
static void make_room(size_t bytes) {
  while (!has_room_for(bytes)) {
    Entry **bucket = &memory.buckets[memory.next_to_forget++ % memory.num_buckets],
          *entry = *bucket;
    if (!entry) continue;
    *bucket = entry->next;
    tfext_jpeg_counts.bytes_kept -= bytes_for(entry->count);
    free(entry);
  }
}

static Entry *find(Hash key) {
  Entry *entry = memory.room ? memory.buckets[key.low % memory.num_buckets] : NULL;
  while (entry && memcmp(&entry->key, &key, sizeof(key))) entry = entry->next;
  return entry;
}

EXPORTED void tfext_remember_jpegs(size_t bytes, const void *seed) {
  pthread_mutex_lock(&mutex);
  make_room(memory.room);
  free(memory.buckets);
  memcpy(&memory.seed, seed, sizeof(Hash));
  memory.num_buckets = MIN(bytes / BYTES_A_BUCKET + 1, 1 << 24);
  memory.buckets = calloc(memory.num_buckets, sizeof(Entry *));
  memory.room = memory.buckets ? bytes - MIN(bytes, memory.num_buckets * sizeof(Entry *)) : 0;
  pthread_mutex_unlock(&mutex);
}

bool key_of(Bytes file, Hash *key) {
  pthread_mutex_lock(&mutex);
  bool is_on = memory.room;
  Hash seed = memory.seed;
  pthread_mutex_unlock(&mutex);
  if (is_on) *key = hash_of(file, seed);
  return is_on;
}

bool recall(Hash key, Place *places, size_t count) {
  pthread_mutex_lock(&mutex);
  const Entry *entry = find(key);
  bool found = entry && entry->count == count;
  if (found) memcpy(places, entry->places, count * sizeof(Place));
  pthread_mutex_unlock(&mutex);
  tfext_jpeg_counts.recalled += found;
  return found;
}

void remember(Hash key, const Place *places, size_t count) {
  size_t bytes = bytes_for(count);
  pthread_mutex_lock(&mutex);
  if (bytes <= memory.room && !find(key) &&
      (has_room_for(bytes) || ++memory.newcomers % NEWCOMERS_FOR_A_PLACE == 0)) {
    make_room(bytes);
    Entry **bucket = &memory.buckets[key.low % memory.num_buckets];
    Entry *entry = malloc(bytes - MALLOC_OVERHEAD);
    if (entry) {
      *entry = (Entry){*bucket, key, count};
      memcpy(entry->places, places, count * sizeof(Place));
      *bucket = entry;
      tfext_jpeg_counts.bytes_kept += bytes;
    }
  }
  pthread_mutex_unlock(&mutex);
}

#endif

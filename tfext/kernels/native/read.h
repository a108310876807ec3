// TfextRead: many ranges of files at once. read.c checks what arrives, disk.c reads plain local
// files, and Python reads the rest. A range that cannot be read gets a note that says why.
#pragma once

#include "kernel.h"

// The rest is as reader.py has it.
#define UNSKIPPABLE ". This cannot be skipped"
#define CHANGED "is unreadable, since its file has changed" UNSKIPPABLE

typedef enum { PLAIN, RECORD, MEMBER } Framing;

typedef struct {
  int64_t start, length;  // With its frame. A length of -1 stands for the whole file.
  int64_t head;           // How much of that comes before the content.
  int64_t check;          // From the index.
  int64_t size, version;  // Of the file when it was opened. A version of 0 is any.
} Range;

typedef struct {
  Bytes path, packing;
  Range range;
  Framing framing;
  TF_TString *content, *note;
} Item;

// How many bytes follow the content.
static inline int64_t tail_of(const Item *item) { return item->framing == RECORD ? 4 : 0; }

// read.c
void refuse(Item *, const char *note);
// Once the content is in place. `head` has room after it for the content's first bytes.
enum { CHECKED_CONTENT = 512 };
void check_frame(Item *, uint8_t *head, const uint8_t *tail);

// disk.c. It sorts the items.
void read_from_disk(Item *, int64_t count, int64_t in_flight);

// TfextRead reads many ranges of files at once.
//
// read.c is the op. It hands ranges of uncompressed local files to disk.c, and all others to
// ranges.py, and it verifies the checksums of whatever arrives. The op does not throw on a range
// that cannot be read. That range gets no content, and a note that completes "<its name> ...".
#pragma once

#include "kernel.h"

// The loader ends the run at a note that has this, whatever `on_error` says.
#define UNSKIPPABLE ". This cannot be skipped"

// ranges.py repeats the enums and the structs, and must change with them.

// What surrounds a range's content in its file. The op checks that frame, and leaves it out.
typedef enum { FRAMING_PLAIN, FRAMING_RECORD, FRAMING_MEMBER } Framing;

enum {
  RECORD_HEADER = 12,     // A TFRecord's length, and the checksum of that.
  RECORD_FOOTER = 4,      // The checksum of its payload.
  CHECKED_CONTENT = 512,  // How much of a tar member's content its checksum covers.
  WHOLE_FILE = -1,        // As a length.
};

// One row of the op's input `ranges`.
typedef struct {
  int64_t start, length;  // Including the frame.
  int64_t header_length;  // How much of the frame comes before the content.
  int64_t checksum;       // From the index.
  int64_t file_size;      // When the file was opened.
  int64_t file_version;   // Likewise. 0 matches any version.
} Range;

// One range to read, and where its results go.
typedef struct {
  Bytes path;
  Bytes packing;  // A compression or a Parquet column, which only Python reads. Or empty.
  Range range;
  Framing framing;
  TF_TString *content, *note;
} Read;

static inline int64_t footer_length(const Read *read) {
  return read->framing == FRAMING_RECORD ? RECORD_FOOTER : 0;
}

static inline int64_t content_length(const Read *read) {
  return read->range.length - read->range.header_length - footer_length(read);
}

// Empties the content, and sets the note.
void fail_read(Read *, const char *note);

// Fails the read unless its frame and its content, which is in place, match the index. `header`
// must be followed by CHECKED_CONTENT spare bytes.
void check_frame(Read *, uint8_t *header, const uint8_t *footer);

// Does these reads, with up to `in_flight` under way at a time. It reorders the array.
void read_from_disk(Read *, int64_t count, int64_t in_flight);

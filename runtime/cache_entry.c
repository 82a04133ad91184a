/* An entry is a header, the log, the cubin, and a checksum of all three. */
#include "runtime/cache_entry.h"

#include <stdio.h>
#include <string.h>

/* The digit is the format's version. */
#define MAGIC "fmcubin1"

typedef struct entry_header {
  char magic[sizeof MAGIC - 1];
  fm_hash key;
  int64_t compiler_version;
  uint64_t log_size, code_size;
  char label[FM_LABEL_SIZE];
} entry_header;

static fm_hash checksum(const char *bytes, size_t size) {
  fm_hash sum = {0};
  fm_hash_add(&sum, bytes, size);
  return sum;
}

void fm_cache_entry_encode(fm_hash key, const char *label, const fm_compiled *compiled,
                           fm_text *bytes) {
  entry_header header = {.key = key,
                         .compiler_version = compiled->compiler_version,
                         .log_size = compiled->log.size,
                         .code_size = compiled->code.size};
  memcpy(header.magic, MAGIC, sizeof header.magic);
  (void)snprintf(header.label, sizeof header.label, "%s", label);
  fm_text_append(bytes, &header, sizeof header);
  fm_text_append(bytes, compiled->log.bytes, compiled->log.size);
  fm_text_append(bytes, compiled->code.bytes, compiled->code.size);
  fm_hash sum = checksum(bytes->bytes, bytes->size);
  fm_text_append(bytes, &sum, sizeof sum);
}

bool fm_cache_entry_decode(const char *bytes, size_t size, fm_hash key, char *label,
                           fm_compiled *compiled) {
  entry_header header;
  fm_hash sum;
  if (size < sizeof header + sizeof sum) return false;
  size_t body_size = size - sizeof header - sizeof sum;
  memcpy(&header, bytes, sizeof header);
  memcpy(&sum, bytes + size - sizeof sum, sizeof sum);
  if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0 || !fm_hash_equal(header.key, key) ||
      header.log_size >= body_size || header.code_size != body_size - header.log_size ||
      header.label[FM_LABEL_SIZE - 1] || !fm_hash_equal(sum, checksum(bytes, size - sizeof sum))) {
    return false;
  }
  memcpy(label, header.label, sizeof header.label);
  compiled->compiler_version = (int)header.compiler_version;
  fm_text_append(&compiled->log, bytes + sizeof header, header.log_size);
  fm_text_append(&compiled->code, bytes + sizeof header + header.log_size, header.code_size);
  if (!compiled->log.failed && !compiled->code.failed) return true;
  fm_compiled_free(compiled);
  return false;
}

/* An entry is a header, the log, the cubin, any helpers' cubin, any PTX, and a checksum of them
 * all. */
#include "runtime/jit/cache_entry.h"

#include <stdio.h>
#include <string.h>

/* The digit is the format's version. */
#define MAGIC "fmcubin3"

typedef struct entry_header {
  char magic[sizeof MAGIC - 1];
  fm_hash key;
  int64_t compiler_version;
  uint64_t log_size, code_size, helpers_size, ptx_size;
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
                         .code_size = compiled->code.size,
                         .helpers_size = compiled->helpers.size,
                         .ptx_size = compiled->ptx.size};
  memcpy(header.magic, MAGIC, sizeof header.magic);
  (void)snprintf(header.label, sizeof header.label, "%s", label);
  fm_text_append(bytes, &header, sizeof header);
  fm_text_append(bytes, compiled->log.bytes, compiled->log.size);
  fm_text_append(bytes, compiled->code.bytes, compiled->code.size);
  fm_text_append(bytes, compiled->helpers.bytes, compiled->helpers.size);
  fm_text_append(bytes, compiled->ptx.bytes, compiled->ptx.size);
  fm_hash sum = checksum(bytes->bytes, bytes->size);
  fm_text_append(bytes, &sum, sizeof sum);
}

/* Whether the parts, of which the cubin is never empty, make up exactly this size. */
static bool fills(const entry_header *header, size_t size) {
  if (header->ptx_size >= size) return false;
  size -= header->ptx_size;
  return header->log_size < size && header->helpers_size < size - header->log_size &&
         header->code_size == size - header->log_size - header->helpers_size;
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
      !fills(&header, body_size) || header.label[FM_LABEL_SIZE - 1] ||
      !fm_hash_equal(sum, checksum(bytes, size - sizeof sum))) {
    return false;
  }
  memcpy(label, header.label, sizeof header.label);
  compiled->compiler_version = (int)header.compiler_version;
  const char *log = bytes + sizeof header, *code = log + header.log_size;
  fm_text_append(&compiled->log, log, header.log_size);
  fm_text_append(&compiled->code, code, header.code_size);
  fm_text_append(&compiled->helpers, code + header.code_size, header.helpers_size);
  fm_text_append(&compiled->ptx, code + header.code_size + header.helpers_size, header.ptx_size);
  if (!compiled->log.failed && !compiled->code.failed && !compiled->helpers.failed &&
      !compiled->ptx.failed)
    return true;
  fm_compiled_free(compiled);
  return false;
}

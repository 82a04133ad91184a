/* A libcuda.so.1 that runs nothing, and prints each launch with its code and arguments.
 * $RECORDED_ARCH is its GPU's architecture. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/driver.h"

enum { NOT_FOUND = 500, MOST_FUNCTIONS = 1024, MOST_ARGUMENTS = 16, PARAMETER_INFO = 0x17 };

typedef struct function {
  char name[64];
  uint64_t code_hash;
  unsigned sizes[MOST_ARGUMENTS]; /* up to the first zero; none for PTX */
} function;

static uint64_t hash_of(const void *bytes, size_t size) {
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
  return hash;
}

int cuDriverGetVersion(int *version) { return *version = 99000, 0; }
int cuCtxGetCurrent(void **context) { return *context = (void *)context, 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
  const char *named = getenv("RECORDED_ARCH");
  int arch = named ? (int)strtol(named, NULL, 10) : 90;
  *value = attribute == FM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? arch / 10
           : attribute == FM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? arch % 10
           : attribute == FM_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT     ? 132
                                                                          : 50 << 20;
  return 0;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, int **values) {
  for (unsigned i = 0; i < count; i++)
    *values[i] = attributes[i] == FM_CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  return 0;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  static uint64_t next = UINT64_C(1) << 50;
  *address = next;
  next += (bytes + 255) / 256 * 256;
  return 0;
}

int cuMemAllocFromPoolAsync(uint64_t *address, size_t bytes) {
  printf("  borrow %zu\n", bytes);
  return cuMemAlloc_v2(address, bytes);
}

int cuTensorMapEncodeTiled(uint64_t *map, int dtype, unsigned rank, void *address,
                           const uint64_t *sizes, const uint64_t *strides, const uint32_t *box) {
  const uint64_t encoded[16] = {
      (uint64_t)dtype, (uintptr_t)address, hash_of(sizes, rank * sizeof *sizes),
      hash_of(strides, (rank - 1) * sizeof *strides), hash_of(box, rank * sizeof *box)};
  memcpy(map, encoded, sizeof encoded);
  return 0;
}

int cuModuleLoadData(const void **module, const void *image) { return *module = image, 0; }

/* Entries are a format, a kind, and two bytes that in format 4 count the bytes after them. */
static void read_parameter_sizes(const uint8_t *at, const uint8_t *end, function *found) {
  for (; at < end; at += 4 + (at[0] == 4 ? at[2] | at[3] << 8 : 0)) {
    if (at[0] == 4 && at[1] == PARAMETER_INFO) found->sizes[at[8]] = (at[14] | at[15] << 8) >> 2;
  }
}

static bool is_section_of(const function *owner, const char *prefix, const char *name) {
  return strncmp(name, prefix, strlen(prefix)) == 0 &&
         strcmp(name + strlen(prefix), owner->name) == 0;
}

static bool read_cubin(const uint8_t *image, function *found) {
  Elf64_Ehdr header;
  Elf64_Shdr names, section;
  memcpy(&header, image, sizeof header);
  memcpy(&names, image + header.e_shoff + header.e_shstrndx * sizeof names, sizeof names);
  for (size_t i = 0; i < header.e_shnum; i++) {
    memcpy(&section, image + header.e_shoff + i * sizeof section, sizeof section);
    const char *name = (const char *)image + names.sh_offset + section.sh_name;
    const uint8_t *bytes = image + section.sh_offset;
    if (is_section_of(found, ".text.", name)) found->code_hash = hash_of(bytes, section.sh_size);
    if (is_section_of(found, ".nv.info.", name))
      read_parameter_sizes(bytes, bytes + section.sh_size, found);
  }
  return found->code_hash && found->sizes[0];
}

int cuModuleGetFunction(function **handle, const void *module, const char *name) {
  static function functions[MOST_FUNCTIONS];
  static int count;
  if (count == MOST_FUNCTIONS) return NOT_FOUND;
  function *found = *handle = &functions[count++];
  snprintf(found->name, sizeof found->name, "%s", name);
  if (memcmp(module, ELFMAG, SELFMAG) == 0) return read_cubin(module, found) ? 0 : NOT_FOUND;
  found->code_hash = hash_of(module, strlen(module));
  return strstr(module, name) ? 0 : NOT_FOUND;
}

int cuLaunchKernelEx(const fm_cu_launch_config *config, const function *launched,
                     const uint8_t **arguments) {
  printf("  launch %s of %s %016llx: %u x %u x %u blocks of %u, %u bytes, %u attributes, on %p\n",
         launched->name, launched->sizes[0] ? "cubin" : "PTX",
         (unsigned long long)launched->code_hash, config->grid[0], config->grid[1], config->grid[2],
         config->block[0], config->shared_bytes, config->attribute_count, config->stream);
  for (int i = 0; launched->sizes[i]; i++) {
    printf("    ");
    for (unsigned at = 0; at < launched->sizes[i]; at++) printf("%02x", arguments[i][at]);
    printf("\n");
  }
  return 0;
}

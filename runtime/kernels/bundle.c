/* Writes and reads bundles. Numbers are 32-bit and little-endian; a string is a size and bytes. */
#include "runtime/kernels/bundle.h"

#include "base/hash.h"
#include "templates/abi/arguments.h"

#define MAGIC "\211fmb\r\n\032\n"

enum {
  FIRST_FORMAT = 1,
  TUNED_FORMAT = 2, /* a list of wins follows each kernel */
  MAGIC_BYTES = sizeof MAGIC - 1,
  NUMBER_BYTES = 4,
  CHECKSUM_BYTES = 16,
  CONFIG_NUMBERS = sizeof(fm_launch_config) / sizeof(int),
  FIRST_CONFIG_NUMBERS = 44, /* those of 0.1.0 */
  LEAST_KERNEL_BYTES = 13 * NUMBER_BYTES,
  LARGEST_TILE = 1024,
  MOST_CONFIGS = 1 << 16,
};

#define FIELD_BYTES(field) sizeof(((fm_launch_config *)NULL)->field)
#define STORED_FIELD(field) {offsetof(fm_launch_config, field), FIELD_BYTES(field)},
#define PLUS_BYTES(field) +FIELD_BYTES(field)  // NOLINT(bugprone-macro-parentheses)

static const struct { size_t offset, bytes; } STORED[] = {FM_STORED_FIELDS(STORED_FIELD)};

_Static_assert(FM_STORED_FIELDS(PLUS_BYTES) == sizeof(fm_launch_config),
               "FM_STORED_FIELDS must list every field of fm_launch_config");

/* Where a launch config holds the number that a bundle stores at this index. */
static int *stored_number(fm_launch_config *config, size_t index) {
  size_t field = 0, at = index * sizeof(int);
  while (at >= STORED[field].bytes) at -= STORED[field++].bytes;
  return (int *)((char *)config + STORED[field].offset + at);
}

static void put_number(fm_text *bytes, size_t number) {
  for (int i = 0; i < NUMBER_BYTES; i++) {
    fm_text_append(bytes, &(unsigned char){(unsigned char)(number >> 8 * i)}, 1);
  }
}

static void put_string(fm_text *bytes, const void *string, size_t size) {
  put_number(bytes, size);
  fm_text_append(bytes, string, size);
}

static void put_kernel(fm_text *bytes, const fm_prebuilt *kernel) {
  const fm_kernel_spec *spec = &kernel->launch.spec;
  const int signature[] = {spec->backend,  spec->arch,      spec->dtype,
                           spec->head_dim, spec->value_dim, spec->math,
                           spec->features, kernel->config,  kernel->compiler_version};
  for (size_t i = 0; i < sizeof signature / sizeof *signature; i++) {
    put_number(bytes, (size_t)signature[i]);
  }
  size_t learned_count = 0;
  for (size_t i = 0; i < FM_MAX_WORDS; i++) learned_count += FM_LEARNED_HAS(spec->learned, i);
  put_number(bytes, learned_count);
  for (size_t i = 0; i < FM_MAX_WORDS; i++) {
    if (FM_LEARNED_HAS(spec->learned, i)) put_number(bytes, i);
  }
  fm_launch_config config = kernel->launch;
  put_number(bytes, CONFIG_NUMBERS);
  for (size_t i = 0; i < CONFIG_NUMBERS; i++) put_number(bytes, (size_t)*stored_number(&config, i));
  put_string(bytes, kernel->cubin.bytes, kernel->cubin.size);
  put_string(bytes, kernel->ptx.bytes, kernel->ptx.size);
}

static void put_wins(fm_text *bytes, const fm_prebuilt *kernel) {
  put_number(bytes, kernel->win_count);
  for (size_t i = 0; i < kernel->win_count; i++) {
    put_number(bytes, (uint32_t)kernel->wins[i]);
    put_number(bytes, (uint32_t)(kernel->wins[i] >> 32));
  }
}

static void checksum(const void *bytes, size_t size, unsigned char *sum) {
  fm_hash hash = fm_hash_of(bytes, size);
  for (int i = 0; i < CHECKSUM_BYTES; i++) {
    sum[i] = (unsigned char)((i < 8 ? hash.low : hash.high) >> 8 * (i % 8));
  }
}

void fm_bundle_encode(const fm_bundle_contents *contents, fm_text *bytes) {
  const fm_mod_desc *mod = &contents->mod;
  fm_text_append(bytes, MAGIC, MAGIC_BYTES);
  bool is_tuned = false;
  for (size_t i = 0; i < contents->kernel_count; i++)
    is_tuned |= contents->kernels[i].win_count > 0;
  put_number(bytes, is_tuned ? TUNED_FORMAT : FIRST_FORMAT);
  put_number(bytes, FM_KERNEL_ABI_VERSION);
  put_string(bytes, FM_VERSION, strlen(FM_VERSION));
  put_string(bytes, mod->file_name, strlen(mod->file_name));
  put_string(bytes, mod->source, mod->source_size);
  put_number(bytes, mod->define_count);
  for (size_t i = 0; i < mod->define_count; i++) {
    put_string(bytes, mod->defines[i], strlen(mod->defines[i]));
  }
  put_number(bytes, contents->kernel_count);
  for (size_t i = 0; i < contents->kernel_count; i++) {
    put_kernel(bytes, &contents->kernels[i]);
    if (is_tuned) put_wins(bytes, &contents->kernels[i]);
  }
  unsigned char sum[CHECKSUM_BYTES];
  checksum(bytes->bytes, bytes->size, sum);
  fm_text_append(bytes, sum, sizeof sum);
}

/* A failure is sticky, and every later read gives zero. */
typedef struct reader {
  const unsigned char *at;
  size_t left;
  fm_arena *arena;
  bool is_damaged, is_out_of_memory;
} reader;

static uint32_t take_number(reader *from) {
  from->is_damaged |= from->left < NUMBER_BYTES;
  if (from->is_damaged || from->is_out_of_memory) return 0;
  uint32_t number = 0;
  for (int i = 0; i < NUMBER_BYTES; i++) number |= (uint32_t)*from->at++ << 8 * i;
  from->left -= NUMBER_BYTES;
  return number;
}

/* The length of a list whose items take at least so many bytes each. */
static size_t take_count(reader *from, size_t item_bytes) {
  size_t count = take_number(from);
  from->is_damaged |= count > from->left / item_bytes;
  return from->is_damaged ? 0 : count;
}

static fm_image take_string(reader *from) {
  size_t size = take_count(from, 1);
  const char *copy = fm_arena_string(from->arena, (const char *)from->at, size);
  from->is_out_of_memory |= !copy;
  from->at += size;
  from->left -= size;
  return (fm_image){copy, size};
}

static bool is_within(int value, int least, int most) { return value >= least && value <= most; }

static bool is_sound_block(const fm_launch_config *config, fm_block_size size) {
  return is_within(size.factor, config->row_blocks.factor != 0, INT32_MAX) &&
         is_within(size.word, 0, config->word_count);
}

/* Launches divide by these, and address memory by them. */
static bool is_sound(const fm_prebuilt *kernel) {
  const fm_launch_config *config = &kernel->launch;
  if (!kernel->cubin.size && !kernel->ptx.size) return false;
  if (fm_prebuilt_is_utility(kernel)) return true;
  return is_within(kernel->config, 1, MOST_CONFIGS) &&
         is_within(config->resident_blocks, 1, LARGEST_TILE) &&
         is_within(config->tile_q, FM_WARP_TILE_ROWS, LARGEST_TILE) &&
         config->tile_q % FM_WARP_TILE_ROWS == 0 && is_within(config->tile_kv, 1, LARGEST_TILE) &&
         is_within(config->threads, 1, LARGEST_TILE) && config->shared_bytes >= 0 &&
         is_within(config->word_count, 0, FM_MAX_WORDS) && !config->ordered &&
         is_sound_block(config, config->row_blocks) &&
         is_sound_block(config, config->column_blocks);
}

/* An earlier release's list is shorter, and a later one's may be longer. Gives whether this release
 * can launch the kernel. */
static bool take_launch_config(reader *from, bool is_current, fm_prebuilt *kernel) {
  fm_launch_config *config = &kernel->launch;
  size_t count = take_count(from, NUMBER_BYTES);
  bool is_utility = fm_prebuilt_is_utility(kernel);
  is_current &= count >= FIRST_CONFIG_NUMBERS;
  for (size_t i = 0; i < count; i++) {
    int number = (int)take_number(from);
    if (i >= CONFIG_NUMBERS) is_current &= !number;
    if (i >= CONFIG_NUMBERS || !is_current || is_utility) continue;
    int *field = stored_number(config, i);
    from->is_damaged |= *field && *field != number; /* the signature has set some already */
    *field = number;
  }
  if (!is_current || is_utility) return is_current;
  config->target = fm_target_row(config);
  return config->target != 0;
}

static void take_kernel(reader *from, fm_prebuilt *kernel, bool *is_current) {
  fm_kernel_spec *spec = &kernel->launch.spec;
  int *const signature[] = {&spec->backend,  &spec->arch,      &spec->dtype,
                            &spec->head_dim, &spec->value_dim, &spec->math,
                            &spec->features, &kernel->config,  &kernel->compiler_version};
  for (size_t i = 0; i < sizeof signature / sizeof *signature; i++) {
    *signature[i] = (int)take_number(from);
  }
  for (size_t left = take_count(from, NUMBER_BYTES); left; left--) {
    size_t declaration = take_number(from);
    from->is_damaged |= declaration >= FM_MAX_WORDS;
    if (!from->is_damaged) FM_LEARNED_ADD(spec->learned, declaration);
  }
  *is_current = take_launch_config(from, *is_current, kernel);
  kernel->cubin = take_string(from);
  kernel->ptx = take_string(from);
  from->is_damaged |= *is_current && !is_sound(kernel);
}

static void take_wins(reader *from, fm_prebuilt *kernel) {
  size_t count = take_count(from, sizeof(uint64_t));
  uint64_t *wins = FM_ARENA_NEW(from->arena, uint64_t, count + 1);
  from->is_out_of_memory |= !wins;
  for (; wins && kernel->win_count < count; kernel->win_count++) {
    uint64_t low = take_number(from);
    wins[kernel->win_count] = low | (uint64_t)take_number(from) << 32;
  }
  kernel->wins = wins;
}

static void take_contents(reader *from, uint32_t format, fm_bundle_contents *contents) {
  fm_mod_desc *mod = &contents->mod;
  contents->is_current = take_number(from) == FM_KERNEL_ABI_VERSION;
  contents->release = take_string(from).bytes;
  mod->file_name = take_string(from).bytes;
  fm_image source = take_string(from);
  mod->source = source.bytes;
  mod->source_size = source.size;

  mod->define_count = take_count(from, NUMBER_BYTES);
  const char **defines = FM_ARENA_NEW(from->arena, const char *, mod->define_count + 1);
  for (size_t i = 0; defines && i < mod->define_count; i++) defines[i] = take_string(from).bytes;
  mod->defines = defines;

  contents->kernel_count = take_count(from, LEAST_KERNEL_BYTES);
  fm_prebuilt *kernels = FM_ARENA_NEW(from->arena, fm_prebuilt, contents->kernel_count + 1);
  from->is_out_of_memory |= !defines || !kernels;
  for (size_t i = 0; kernels && i < contents->kernel_count; i++) {
    take_kernel(from, &kernels[i], &contents->is_current);
    if (format == TUNED_FORMAT) take_wins(from, &kernels[i]);
  }
  contents->kernels = kernels;
}

fm_status fm_bundle_decode(const void *bytes, size_t size, fm_arena *arena,
                           fm_bundle_contents *contents, fm_fault *fault) {
  const unsigned char *start = bytes;
  if (size < MAGIC_BYTES || memcmp(start, MAGIC, MAGIC_BYTES) != 0) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "this is not a flashmod bundle");
  }
  unsigned char sum[CHECKSUM_BYTES];
  bool has_sum = size >= MAGIC_BYTES + NUMBER_BYTES + CHECKSUM_BYTES;
  if (has_sum) checksum(start, size - sizeof sum, sum);
  if (!has_sum || memcmp(sum, start + size - sizeof sum, sizeof sum) != 0) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "the bundle is damaged or cut short: its checksum does not match");
  }
  reader from = {
      .at = start + MAGIC_BYTES, .left = size - MAGIC_BYTES - sizeof sum, .arena = arena};
  uint32_t version = take_number(&from);
  if (version != FIRST_FORMAT && version != TUNED_FORMAT) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                   "the bundle has format %u, which takes a later flashmod than " FM_VERSION,
                   version);
  }
  *contents = (fm_bundle_contents){.mod.struct_size = sizeof contents->mod};
  take_contents(&from, version, contents);
  if (from.is_out_of_memory) return FM_FAIL_MEMORY(fault);
  if (!from.is_damaged && !from.left) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "the bundle is damaged: its contents are not well formed");
}

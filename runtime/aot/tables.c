/* Writes the kernels and the mod's declarations of standalone C, as an fm_kernel_table. */
#include <inttypes.h>

#include "runtime/aot/aot.h"

enum { WORD_BYTES = 8, WORDS_IN_LINE = 8 };

/* As 64-bit words, which a compiler reads far sooner than bytes. The last one holds a NUL. */
static void write_image(const char *kind, size_t index, fm_image image, fm_text *text) {
  if (!image.size) return;
  fm_text_format(text, "static const uint64_t fm_%s_%zu[] = {", kind, index);
  for (size_t at = 0; at <= image.size; at += WORD_BYTES) {
    uint64_t word = 0;
    for (size_t i = 0; i < WORD_BYTES && at + i < image.size; i++) {
      word |= (uint64_t)((const unsigned char *)image.bytes)[at + i] << 8 * i;
    }
    fm_text_format(text, "%s0x%" PRIx64 ",", at / WORD_BYTES % WORDS_IN_LINE ? "" : "\n", word);
  }
  fm_text_add(text, "};\n\n");
}

/* For a struct that holds only ints. */
static void write_ints(const char *field, const void *fields, size_t size, fm_text *text) {
  fm_text_format(text, ",\n   .%s = {", field);
  for (size_t at = 0; at < size; at += sizeof(int)) {
    int number = 0;
    memcpy(&number, (const char *)fields + at, sizeof number);
    fm_text_format(text, "%d,", number);
  }
  fm_text_add(text, "}");
}

static void write_kernel(size_t index, const fm_prebuilt *kernel, fm_text *text) {
  fm_text_format(text, "  {.config = %d, .compiler_version = %d", kernel->config,
                 kernel->compiler_version);
  write_ints("launch", &kernel->launch, sizeof kernel->launch, text);
  if (kernel->cubin.size) {
    fm_text_format(text, ",\n   .cubin = {fm_cubin_%zu, %zu}", index, kernel->cubin.size);
  }
  if (kernel->ptx.size)
    fm_text_format(text, ",\n   .ptx = {fm_ptx_%zu, %zu}", index, kernel->ptx.size);
  if (kernel->win_count)
    fm_text_format(text, ",\n   .wins = fm_wins_%zu, .win_count = %zu", index, kernel->win_count);
  fm_text_add(text, "},\n");
}

/* Octal escapes have a fixed length, so no byte of a name can end the string or form a trigraph. */
static void write_string(const char *string, fm_text *text) {
  fm_text_add(text, "\"");
  for (const char *at = string; *at; at++) {
    bool is_plain = (*at >= 'a' && *at <= 'z') || *at == '_';
    fm_text_format(text, is_plain ? "%c" : "\\%03o", (unsigned char)*at);
  }
  fm_text_add(text, "\"");
}

static void write_wins(size_t index, const fm_prebuilt *kernel, fm_text *text) {
  if (!kernel->win_count) return;
  fm_text_format(text, "static const uint64_t fm_wins_%zu[] = {", index);
  for (size_t i = 0; i < kernel->win_count; i++)
    fm_text_format(text, "0x%" PRIx64 ",", kernel->wins[i]);
  fm_text_add(text, "};\n\n");
}

void fm_aot_write_tables(const fm_standalone_desc *built, fm_text *text) {
  const fm_interface *interface = &built->mod->interface;
  for (size_t i = 0; i < built->kernel_count; i++) {
    write_image("cubin", i + 1, built->kernels[i].cubin, text);
    write_image("ptx", i + 1, built->kernels[i].ptx, text);
    write_wins(i + 1, &built->kernels[i], text);
  }
  fm_text_add(text, "static const fm_prebuilt fm_built_kernels[] = {\n");
  for (size_t i = 0; i < built->kernel_count; i++) write_kernel(i + 1, &built->kernels[i], text);
  fm_text_add(text, "};\n\nstatic const fm_declaration fm_built_declarations[] = {\n");
  for (int i = 0; i < interface->count; i++) {
    const fm_declaration *declared = &interface->declarations[i];
    fm_text_add(text, "  {.name = ");
    write_string(declared->name, text);
    fm_text_format(text, ", .dtype = %d, .rank = %d, .dims = {", declared->dtype, declared->rank);
    for (int j = 0; j < FM_MAX_RANK; j++) fm_text_format(text, "%" PRId64 ",", declared->dims[j]);
    fm_text_add(text, "}},\n");
  }
  fm_text_add(text, "  {0}};\n\nstatic const fm_bare_axes fm_built_bare_axes[] = {");
  for (int i = 0; i < interface->count; i++) {
    fm_bare_axes axes = interface->bare_axes ? interface->bare_axes[i] : (fm_bare_axes){0};
    fm_text_format(text, "{%d, %d}, ", axes.b, axes.h);
  }
  fm_text_add(text, "{0}};\nstatic const bool fm_built_mask_reads[] = {");
  for (int i = 0; i < interface->count; i++) fm_text_format(text, "%d, ", interface->mask_reads[i]);
  fm_text_add(text, "0};\n\n");
  bool has_mask = fm_variant_traits(built->variant)->has_mask;
  if (has_mask) fm_variant_emit_may_keep(built->variant, "fm_built_may_keep", text);
  fm_variant_emit_dimensions(built->variant, "fm_built_dimension", text);
  fm_text_add(text,
              "\nstatic fm_status fm_built_formula(const void *user, int declaration, int axis,\n"
              "    const fm_scope *scope, fm_word *value, fm_fault *fault) {\n"
              "  (void)user, (void)fault;\n"
              "  value->i = fm_built_dimension(scope, declaration, axis);\n"
              "  return FM_OK;\n}\n");
  int math = FM_MATH_FAST;
  for (size_t i = 0; i < built->kernel_count; i++) {
    const fm_kernel_spec *spec = &built->kernels[i].launch.spec;
    if (spec->dtype != FM_F32 && spec->math) math = spec->math;
  }
  fm_text_format(
      text,
      "\nstatic fm_modules fm_built_modules[%zu];\n\n"
      "static const fm_kernel_table fm_built_table = {\n"
      "  .interface = {.declarations = fm_built_declarations, .count = %d,\n"
      "                .formula = fm_built_formula, .mask_reads_head_dim = %d, .no_softmax = %d,\n"
      "                .bare_axes = fm_built_bare_axes, .mask_reads = fm_built_mask_reads,\n"
      "                .mask_hash = {.low = 0x%" PRIx64 ", .high = 0x%" PRIx64
      "}},\n"
      "  .kernels = fm_built_kernels, .modules = fm_built_modules, .kernel_count = %zu,\n"
      "  .math = %d, .may_keep = %s};\n\n",
      built->kernel_count, interface->count, interface->mask_reads_head_dim, interface->no_softmax,
      interface->mask_hash.low, interface->mask_hash.high, built->kernel_count, math,
      has_mask ? "fm_built_may_keep" : "NULL");
}

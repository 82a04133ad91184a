/* Builds, compiles and evaluates the mods of host_mod.h. */
#include "tests/support/host_mod.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/api.h"

void host_mod_open(host_mod *mod, const char *source, fm_math math) {
  *mod = (host_mod){.source = strdup(source)};
  fm_mod_desc desc = {.struct_size = sizeof desc, .source = source};
  fm_fault fault = {0};
  if (fm_program_parse(&desc, &mod->program, &fault) != FM_OK ||
      fm_variant_build(&mod->program, math, &mod->variant, &fault) != FM_OK) {
    fail_msg("%s\n%s", fault.message, source);
  }
  assert_in_range(mod->program.declaration_count, 0, HOST_MAX_DECLARATIONS);
  size_t count = (size_t)mod->program.graph.count;
  mod->ids = calloc(count + 1, sizeof *mod->ids);
  mod->values = calloc(count + 1, sizeof *mod->values);
  mod->scratch = calloc(fm_variant_scratch_count(mod->variant), sizeof *mod->scratch);
  assert_true(mod->source && mod->ids && mod->values && mod->scratch);
  for (size_t id = 0; mod->ids && id < count; id++) mod->ids[id] = (fm_id)id;
}

void host_mod_close(host_mod *mod) {
  fm_variant_free(mod->variant);
  fm_program_free(&mod->program);
  free(mod->source);
  free(mod->ids);
  free(mod->values);
  free(mod->scratch);
}

static void write_source(const host_mod *mods, int count, const char *path) {
  fm_text text = {0};
  fm_text_add(&text, "#include \"templates/mod/ops.h\"\n#include \"tests/codegen/host_calls.h\"\n");
  for (int i = 0; i < count; i++) {
    fm_text_format(&text, "namespace mod%d {\n", i);
    fm_variant_emit(mods[i].variant, &text);
    fm_variant_emit_may_keep(mods[i].variant, "may_keep", &text);
    fm_text_add(&text, "#include \"tests/codegen/host_calls.inc\"\n}\n");
  }
  fm_text_add(&text, "const host_calls *all_calls[] = {\n");
  for (int i = 0; i < count; i++) fm_text_format(&text, "&mod%d::calls,\n", i);
  fm_text_add(&text, "};\n");
  assert_false(text.failed);
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  assert_int_equal(fwrite(text.bytes, 1, text.size, file), text.size);
  assert_int_equal(fclose(file), 0);
  fm_text_free(&text);
}

static void run_compiler(char *source, char *library) {
  char *compiler = getenv("CXX");
  char *arguments[] = {compiler ? compiler : "c++",
                       "-std=c++17",
                       "-I.",
                       "-shared",
                       "-fPIC",
                       "-Werror=unused-variable",
                       "-Wno-unused-const-variable",
                       "-fsanitize=signed-integer-overflow,shift,integer-divide-by-zero",
                       "-fsanitize=float-cast-overflow",
                       "-fsanitize-undefined-trap-on-error",
                       source,
                       "-o",
                       library,
                       NULL};
  pid_t child = 0;
  int status = 0;
  assert_int_equal(posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ), 0);
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

void *host_mods_compile(host_mod *mods, int count) {
  char folder[] = "/tmp/flashmod-host-XXXXXX";
  char source[64];
  char library[64];
  assert_non_null(mkdtemp(folder));
  snprintf(source, sizeof source, "%s/mods.cpp", folder);
  snprintf(library, sizeof library, "%s/mods.so", folder);
  write_source(mods, count, source);
  run_compiler(source, library);
  void *handle = dlopen(library, RTLD_NOW);
  assert_non_null(handle);
  const host_calls *const *calls = dlsym(handle, "all_calls");
  assert_non_null(calls);
  for (int i = 0; i < count; i++) mods[i].calls = calls[i];
  assert_int_equal(unlink(source) | unlink(library) | rmdir(folder), 0);
  return handle;
}

void host_mod_bind(host_mod *mod) {
  fm_word *word = mod->words;
  mod->scope.words = word;
  for (int i = 0; i < mod->program.declaration_count; i++) {
    const fm_tensor *tensor = mod->bound[i].tensor;
    if (!tensor) {
      memcpy(word++, &mod->bound[i].value, sizeof *word);
      continue;
    }
    (word++)->address = tensor->data;
    for (int axis = 0; axis < tensor->rank; axis++) (word++)->i = tensor->sizes[axis];
    for (int axis = 0; axis < tensor->rank; axis++) (word++)->i = tensor->strides[axis];
  }
  assert_int_equal(word - mod->words, fm_variant_traits(mod->variant)->word_count);
}

static fm_environment environment_of(const host_mod *mod, fm_value *inputs) {
  inputs[FM_INPUT_B].i = mod->scope.b;
  inputs[FM_INPUT_H].i = mod->scope.h;
  inputs[FM_INPUT_BATCH].i = mod->scope.batch;
  inputs[FM_INPUT_HEADS].i = mod->scope.heads;
  inputs[FM_INPUT_KV_HEADS].i = mod->scope.kv_heads;
  inputs[FM_INPUT_Q_LEN].i = mod->scope.q_len;
  inputs[FM_INPUT_KV_LEN].i = mod->scope.kv_len;
  inputs[FM_INPUT_HEAD_DIM].i = mod->scope.head_dim;
  inputs[FM_INPUT_Q_OFFSET].i = mod->scope.q_offset;
  return (fm_environment){inputs, .bound = mod->bound};
}

void host_mod_evaluate(host_mod *mod, float score, int q, int kv) {
  fm_value inputs[FM_INPUT_COUNT] = {
      [FM_INPUT_SCORE].f = score, [FM_INPUT_Q].i = q, [FM_INPUT_KV].i = kv};
  fm_environment environment = environment_of(mod, inputs);
  fm_eval_nodes(&mod->program.graph, mod->ids, mod->program.graph.count, &environment, mod->values);
}

bool host_mod_may_keep(host_mod *mod, fm_box box) {
  fm_value inputs[FM_INPUT_COUNT] = {{0}};
  fm_environment environment = environment_of(mod, inputs);
  return fm_variant_may_keep(mod->variant, &environment, box, mod->scratch);
}

bool host_mod_keeps_all(host_mod *mod, fm_box box) {
  fm_value inputs[FM_INPUT_COUNT] = {{0}};
  fm_environment environment = environment_of(mod, inputs);
  return fm_variant_keeps_all(mod->variant, &environment, box, mod->scratch);
}

fm_verdict host_mod_true_verdict(host_mod *mod, fm_box box) {
  if (mod->program.mask == FM_NO_NODE) return FM_TILE_FULL;
  bool seen[2] = {false, false};
  for (int q = box.q_first; q <= box.q_last; q++) {
    for (int kv = box.kv_first; kv <= box.kv_last; kv++) {
      host_mod_evaluate(mod, 0, q, kv);
      seen[mod->values[mod->program.mask].i != 0] = true;
      if (seen[0] && seen[1]) return FM_TILE_UNDECIDED;
    }
  }
  return seen[1] ? FM_TILE_FULL : FM_TILE_EMPTY;
}

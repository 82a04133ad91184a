/* Parsing a mod, and what it asks of a call. */
#include "runtime/kernels/mod.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/args/descriptor.h"
#include "runtime/args/error.h"
#include "runtime/kernels/bare_axes.h"
#include "runtime/kernels/formulas.h"

/* The two unions lay out ints and floats alike. */
static fm_value value_of(fm_word word) { return (fm_value){.i = word.i}; }

void fm_mod_bound(const fm_mod *mod, const fm_arguments *arguments, fm_bound *bound) {
  for (int i = 0; i < mod->interface.count; i++) {
    bound[i] =
        (fm_bound){value_of(arguments->words[mod->first_word[i]]), .tensor = arguments->tensors[i]};
  }
}

static fm_status find_mask_reads(fm_mod *mod, fm_fault *fault) {
  fm_arena scratch = {0};
  fm_subgraph mask;
  fm_status status =
      fm_subgraph_copy(&mod->program.graph, &mod->program.mask, 1, &scratch, &mask, fault);
  for (fm_id id = 0; status == FM_OK && id < mask.graph.count; id++) {
    const fm_node *node = &mask.graph.nodes[id];
    if (fm_op_is_bound(node->op)) mod->mask_reads[node->index] = true;
  }
  fm_arena_free(&scratch);
  return status;
}

static fm_status describe_interface(fm_mod *mod, fm_fault *fault) {
  const fm_program *program = &mod->program;
  int count = program->declaration_count, words = 0;
  mod->interface = (fm_interface){program->declarations, count, fm_mod_formula, .user = mod};
  mod->first_word = FM_ARENA_NEW(&mod->arena, int, (size_t)count);
  mod->mask_reads = FM_ARENA_NEW(&mod->arena, bool, (size_t)count);
  if (!mod->first_word || !mod->mask_reads) return FM_FAIL_MEMORY(fault);
  for (int i = 0; i < count; i++) {
    mod->first_word[i] = words;
    words += fm_declaration_words(&program->declarations[i]);
  }
  if (words > FM_MAX_WORDS) {
    return FM_FAIL(fault, FM_ERROR_LIMIT,
                   "the declarations need %d words and a kernel takes %d: a parameter needs one, "
                   "and a tensor one more than twice its rank",
                   words, FM_MAX_WORDS);
  }
  FM_TRY(find_mask_reads(mod, fault));
  if (words + FM_ORDER_WORDS <= FM_MAX_WORDS) FM_TRY(fm_mask_grid_find(program, &mod->grid, fault));
  mod->interface.mask_reads = mod->mask_reads;
  mod->interface.mask_hash = program->mask_hash;
  mod->interface.no_softmax = program->no_softmax;
  mod->interface.mask_reads_head_dim =
      program->mask != FM_NO_NODE &&
      (program->graph.nodes[program->mask].uses >> FM_INPUT_HEAD_DIM & 1U);
  FM_TRY(fm_find_bare_axes(program, &mod->arena, &mod->interface.bare_axes, fault));
  return fm_subgraph_copy(&program->graph, program->defaults, count * FM_FORMULAS_EACH, &mod->arena,
                          &mod->formulas, fault);
}

static fm_status read_mod_desc(const fm_mod_desc *given, fm_mod_desc *desc, fm_fault *fault) {
  FM_TRY(fm_descriptor_read(desc, sizeof *desc, given, "fm_mod_desc", fault));
  FM_REQUIRE(fault, desc->source);
  if (desc->define_count) FM_REQUIRE(fault, desc->defines);
  for (size_t i = 0; i < desc->define_count; i++) {
    if (!desc->defines[i])
      return FM_FAIL(fault, FM_ERROR_ARGUMENT, "desc->defines[%zu] is NULL", i);
  }
  if (!desc->source_size) desc->source_size = strlen(desc->source);
  return fm_runtime_resolve(&desc->runtime, fault);
}

static fm_status parse(const fm_mod_desc *desc, fm_mod **mod, fm_fault *fault) {
  FM_REQUIRE(fault, mod);
  *mod = NULL;
  FM_REQUIRE(fault, desc);
  fm_mod_desc resolved;
  FM_TRY(read_mod_desc(desc, &resolved, fault));
  fm_mod *made = calloc(1, sizeof *made);
  if (!made) return FM_FAIL_MEMORY(fault);
  fm_status status = fm_program_parse(&resolved, &made->program, fault);
  if (status != FM_OK) {
    free(made);
    return status;
  }
  pthread_mutex_init(&made->lock, NULL);
  made->runtime = resolved.runtime;
  made->cpu_kernel.mod = made;
  made->cpu_kernel.launch.spec.backend = FM_BACKEND_CPU;
  made->cpu_kernel.info = (fm_kernel_info){.label = "cpu",
                                           .log = "",
                                           .backend = FM_BACKEND_CPU,
                                           .config = 1,
                                           .config_count = 1,
                                           .config_name = "cpu"};
  status = describe_interface(made, fault);
  if (status == FM_OK) {
    *mod = made;
  } else {
    fm_mod_free(made);
  }
  return status;
}

fm_status fm_mod_parse(const fm_mod_desc *desc, fm_mod **mod) {
  fm_fault fault;
  return fm_finish(parse(desc, mod, &fault), &fault);
}

void fm_mod_free(fm_mod *mod) {
  if (!mod) return;
  for (int math = FM_MATH_FAST; math <= FM_MATH_PRECISE; math++) {
    if (mod->variants[math]) fm_variant_free(mod->variants[math]);
  }
  for (fm_kernel_set *set = atomic_load(&mod->kernel_sets); set; set = set->older) {
    fm_variant_free(set->own_variant);
    fm_variant_free(set->ordered);
    fm_config_list_free(&set->configs);
  }
  fm_mask_grid_free(mod->grid);
  fm_program_free(&mod->program);
  fm_arena_free(&mod->arena);
  pthread_mutex_destroy(&mod->lock);
  free(mod);
}

const char *fm_mod_source(const fm_mod *mod) { return mod ? mod->program.text : NULL; }

const char *fm_mod_warning(const fm_mod *mod) { return mod ? mod->program.warning : NULL; }

int fm_mod_has_softmax(const fm_mod *mod) { return mod && !mod->program.no_softmax; }

const fm_declaration *fm_mod_declaration(const fm_mod *mod, size_t index) {
  return mod && index < (size_t)mod->interface.count ? &mod->interface.declarations[index] : NULL;
}

/* Parsing a mod, and its defaults. */
#include "runtime/kernels/mod.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/args/descriptor.h"
#include "runtime/args/error.h"
#include "runtime/kernels/bare_axes.h"

/* Defaults are evaluated during a launch. Only those with more nodes than this allocate. */
enum { STACK_VALUES = 1024 };

void fm_shape_inputs(const fm_shape *shape, fm_value *inputs) {
  memset(inputs, 0, FM_INPUT_COUNT * sizeof *inputs);
  inputs[FM_INPUT_BATCH].i = shape->batch;
  inputs[FM_INPUT_HEADS].i = shape->heads;
  inputs[FM_INPUT_KV_HEADS].i = shape->kv_heads;
  inputs[FM_INPUT_Q_LEN].i = shape->q_len;
  inputs[FM_INPUT_KV_LEN].i = shape->kv_len;
}

/* The two unions lay out ints and floats alike. */
static fm_value value_of(fm_word word) { return (fm_value){.i = word.i}; }

void fm_mod_bound(const fm_mod *mod, const fm_arguments *arguments, fm_bound *bound) {
  for (int i = 0; i < mod->interface.count; i++) {
    bound[i] =
        (fm_bound){value_of(arguments->words[mod->first_word[i]]), .tensor = arguments->tensors[i]};
  }
}

static void store_value(const fm_node *node, fm_value value, fm_word *word) {
  if (node->type == FM_TYPE_FLOAT) {
    word->f = value.f;
  } else {
    word->i = value.i;
  }
}

static fm_status evaluate_default(const void *user, int declaration, const fm_shape *shape,
                                  const fm_word *words, fm_word *word, fm_fault *fault) {
  const fm_mod *mod = user;
  const fm_subgraph *defaults = &mod->defaults;
  fm_id root = defaults->roots[declaration];
  const fm_node *node = &defaults->graph.nodes[root];
  if (node->op == FM_OP_CONSTANT) {
    store_value(node, node->value, word);
    return FM_OK;
  }
  fm_value inputs[FM_INPUT_COUNT], on_stack[STACK_VALUES];
  fm_bound bound[FM_MAX_WORDS];
  fm_shape_inputs(shape, inputs);
  for (int i = 0; i < mod->interface.count; i++) {
    bound[i] = (fm_bound){0};
    if (i < declaration) bound[i].value = value_of(words[mod->first_word[i]]);
  }
  fm_value *values = root < STACK_VALUES ? on_stack : malloc(((size_t)root + 1) * sizeof *values);
  if (!values) return FM_FAIL_MEMORY(fault);
  fm_eval_nodes(&defaults->graph, defaults->ids, root + 1,
                &(fm_environment){inputs, .bound = bound}, values);
  store_value(node, values[root], word);
  if (values != on_stack) free(values);
  return FM_OK;
}

static fm_status find_mask_reads(fm_mod *mod, fm_fault *fault) {
  fm_arena scratch = {0};
  fm_subgraph mask;
  fm_status status =
      fm_subgraph_copy(&mod->program.graph, &mod->program.mask, 1, &scratch, &mask, fault);
  for (fm_id id = 0; status == FM_OK && id < mask.graph.count; id++) {
    const fm_node *node = &mask.graph.nodes[id];
    if (node->op == FM_OP_PARAMETER || node->op == FM_OP_LOAD) mod->mask_reads[node->index] = true;
  }
  fm_arena_free(&scratch);
  return status;
}

static fm_status describe_interface(fm_mod *mod, fm_fault *fault) {
  const fm_program *program = &mod->program;
  int count = program->declaration_count, words = 0;
  mod->interface = (fm_interface){program->declarations, count, evaluate_default, .user = mod};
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
  mod->interface.mask_reads = mod->mask_reads;
  mod->interface.mask_hash = program->mask_hash;
  FM_TRY(fm_find_bare_axes(program, &mod->arena, &mod->interface.bare_axes, fault));
  return fm_subgraph_copy(&program->graph, program->defaults, count, &mod->arena, &mod->defaults,
                          fault);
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
    fm_variant_free(set->backward);
    fm_config_list_free(&set->configs);
  }
  fm_program_free(&mod->program);
  fm_arena_free(&mod->arena);
  pthread_mutex_destroy(&mod->lock);
  free(mod);
}

const char *fm_mod_source(const fm_mod *mod) { return mod ? mod->program.text : NULL; }

const char *fm_mod_warning(const fm_mod *mod) { return mod ? mod->program.warning : NULL; }

const fm_declaration *fm_mod_declaration(const fm_mod *mod, size_t index) {
  return mod && index < (size_t)mod->interface.count ? &mod->interface.declarations[index] : NULL;
}

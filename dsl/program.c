/* From text to a program: parse, lower, keep the nodes that are used, and hash them. */
#include "dsl/program.h"

#include <string.h>

#include "base/stack.h"
#include "dsl/lower/lower.h"

enum { FIRST_ROOT = -3 };

/* Lowering takes under 1 KiB for each level of nesting, and several in a sanitized build. */
enum { STACK_BYTES = FM_MAX_NESTING * 8 * 1024 };

/* Below zero, the three entry points; from zero, the declarations' formulas. */
static fm_id *root(fm_program *program, int index) {
  fm_id *entries[] = {&program->mask, &program->score, &program->sink};
  return index < 0 ? entries[index - FIRST_ROOT] : &program->defaults[index];
}

static void keep_used_nodes(fm_source *source, const fm_graph *all, fm_program *program) {
  bool *live = FM_SOURCE_NEW(source, bool, all->count);
  fm_id *moved = FM_SOURCE_NEW(source, fm_id, all->count);
  for (int i = FIRST_ROOT; i < program->declaration_count * FM_FORMULAS_EACH; i++) {
    if (*root(program, i) != FM_NO_NODE) live[*root(program, i)] = true;
  }
  fm_graph_mark_operands(all, live);
  for (fm_id id = 0; id < all->count; id++) {
    if (!live[id]) continue;
    if (program->graph.count == FM_MAX_PROGRAM) {
      FM_EXCEED(source, FM_NOWHERE, "the mod has more than %d operations after inlining, the limit",
                FM_MAX_PROGRAM);
    }
    fm_node node = all->nodes[id];
    for (int k = 0; k < node.operand_count; k++) node.operands[k] = moved[node.operands[k]];
    moved[id] = fm_graph_intern(&program->graph, &node);
    if (moved[id] == FM_NO_NODE) fm_source_out_of_memory(source);
    if (program->graph.loop_count > FM_MAX_LOOPS) {
      FM_EXCEED(source, FM_NOWHERE, "the mod has more than %d loops after inlining, the limit",
                FM_MAX_LOOPS);
    }
  }
  for (int i = FIRST_ROOT; i < program->declaration_count * FM_FORMULAS_EACH; i++) {
    if (*root(program, i) != FM_NO_NODE) *root(program, i) = moved[*root(program, i)];
  }
}

static void hash_declaration(fm_hash *hash, const fm_declaration *declaration) {
  int32_t fields[] = {declaration->dtype, declaration->rank};
  fm_hash_add(hash, fields, sizeof fields);
}

/* From its operands' hashes and not their ids, so that the order of statements does not count. */
static fm_hash hash_node(const fm_program *program, const fm_node *node, const fm_hash *hashes) {
  fm_hash hash = {0};
  int64_t fields[] = {node->op, node->type, node->index,
                      node->op == FM_OP_LOOKUP ? 0 : node->value.i};
  fm_hash_add(&hash, fields, sizeof fields);
  if (node->op == FM_OP_LOOKUP) fm_hash_add(&hash, &node->value.table->hash, sizeof(fm_hash));
  if (fm_op_is_bound(node->op)) {
    hash_declaration(&hash, &program->declarations[node->index]);
  }
  bool swap =
      fm_op_commutes(node->op) && hashes[node->operands[0]].low > hashes[node->operands[1]].low;
  for (int k = 0; k < node->operand_count; k++) {
    fm_hash_add(&hash, &hashes[node->operands[swap ? 1 - k : k]], sizeof(fm_hash));
  }
  return hash;
}

static void hash_program(fm_source *source, fm_program *program) {
  fm_hash *hashes = FM_SOURCE_NEW(source, fm_hash, program->graph.count);
  for (fm_id id = 0; id < program->graph.count; id++) {
    hashes[id] = hash_node(program, &program->graph.nodes[id], hashes);
  }
  if (program->mask != FM_NO_NODE) program->mask_hash = hashes[program->mask];
  for (int i = FIRST_ROOT; i < 0; i++) {
    fm_hash entry = *root(program, i) == FM_NO_NODE ? (fm_hash){0} : hashes[*root(program, i)];
    fm_hash_add(&program->hash, &entry, sizeof entry);
  }
  for (int i = 0; i < program->declaration_count; i++) {
    hash_declaration(&program->hash, &program->declarations[i]);
  }
  if (program->no_softmax) fm_hash_add(&program->hash, "weight_mod", sizeof "weight_mod");
}

typedef struct compilation {
  const fm_mod_desc *desc;
  fm_lowering lowering;
} compilation;

/* Apart from its caller, whose variables must keep their values across the jump. */
static __attribute__((noinline)) fm_status compile(void *user) {
  const fm_mod_desc *desc = ((compilation *)user)->desc;
  fm_lowering *lowering = &((compilation *)user)->lowering;
  fm_source *source = lowering->source;
  if (setjmp(source->escape)) return source->fault->status;
  fm_source_decode(source, desc->source,
                   desc->source_size ? desc->source_size : strlen(desc->source));
  fm_program *program = lowering->program;
  program->text = fm_arena_string(&program->arena, source->text, (size_t)source->size);
  if (!program->text) fm_source_out_of_memory(source);
  fm_lower_module(lowering, fm_parse(source), desc);
  keep_used_nodes(source, lowering->graph, program);
  hash_program(source, program);
  return FM_OK;
}

static fm_status parse(const fm_mod_desc *desc, int longest_unrolled, fm_program *program,
                       bool *unrolled_long, fm_fault *fault) {
  *program = (fm_program){.score = FM_NO_NODE, .mask = FM_NO_NODE, .sink = FM_NO_NODE};
  fm_source source = {.file_name = desc->file_name ? desc->file_name : "<mod>",
                      .call_site = FM_NOWHERE,
                      .fault = fault};
  fm_graph graph = {0};
  compilation task = {desc,
                      {.source = &source,
                       .graph = &graph,
                       .program = program,
                       .longest_unrolled = longest_unrolled}};
  fm_status status = fm_run_with_stack(STACK_BYTES, compile, &task);
  *unrolled_long = task.lowering.unrolled_long;
  fm_graph_free(&graph);
  fm_arena_free(&source.arena);
  if (status != FM_OK) fm_program_free(program);
  return status;
}

/* Bundles are found by the hash of a mod with its reductions unrolled, up to FM_HASHED_TERMS. Such
 * a mod is lowered again with loops, which compile far sooner. If only one form is within the
 * limits, that one stands. */
fm_status fm_program_parse(const fm_mod_desc *desc, fm_program *program, fm_fault *fault) {
  *program = (fm_program){0};
  if (!desc->source) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "the mod's source is NULL");
  bool unrolled_long = false;
  fm_status unrolled = parse(desc, FM_HASHED_TERMS, program, &unrolled_long, fault);
  if (!unrolled_long || (unrolled != FM_OK && unrolled != FM_ERROR_LIMIT)) return unrolled;
  fm_program looped;
  fm_status status = parse(desc, FM_SHORT_TERMS, &looped, &unrolled_long, fault);
  if (unrolled == FM_OK) {
    if (status != FM_OK && status != FM_ERROR_MEMORY) return FM_OK;
    looped.hash = program->hash;
    looped.mask_hash = program->mask_hash;
    fm_program_free(program);
  }
  *program = looped;
  return status;
}

void fm_program_free(fm_program *program) {
  fm_graph_free(&program->graph);
  fm_arena_free(&program->arena);
  *program = (fm_program){.score = FM_NO_NODE, .mask = FM_NO_NODE, .sink = FM_NO_NODE};
}

#include "runtime/cpu/mod.h"

#include <string.h>

bool fm_cpu_schedule_init(fm_cpu_schedule *schedule, const fm_program *program,
                          const fm_bound *bound, fm_id_list more_roots, fm_arena *arena) {
  *schedule = (fm_cpu_schedule){.program = program, .bound = bound};
  const fm_id entries[] = {program->mask, program->score, program->sink};
  int count = sizeof entries / sizeof *entries;
  fm_id *roots = FM_ARENA_NEW(arena, fm_id, (size_t)(count + more_roots.count));
  if (!roots) return false;
  memcpy(roots, entries, sizeof entries);
  for (int i = 0; i < more_roots.count; i++) roots[count++] = more_roots.ids[i];
  return fm_stages_init(&schedule->stages, &program->graph, roots, count, arena);
}

bool fm_cpu_mod_init(fm_cpu_mod *mod, const fm_cpu_schedule *schedule, fm_arena *arena) {
  size_t count = (size_t)schedule->program->graph.count;
  *mod = (fm_cpu_mod){
      .schedule = schedule,
      .values = FM_ARENA_NEW(arena, fm_value, count),
      .tainted = FM_ARENA_NEW(arena, bool, count),
      .needed = FM_ARENA_NEW(arena, bool, count),
      .misses = FM_ARENA_NEW(arena, fm_cpu_miss, (size_t)schedule->program->declaration_count),
  };
  bool *strayed = FM_ARENA_NEW(arena, bool, (size_t)schedule->program->declaration_count);
  mod->environment = (fm_environment){mod->inputs, schedule->bound, strayed};
  return strayed && mod->values && mod->tainted && mod->needed && mod->misses;
}

void fm_cpu_mod_run(fm_cpu_mod *mod, fm_stage stage) {
  fm_stages_run(&mod->schedule->stages, stage, &mod->environment, mod->values);
}

static bool is_miss(const fm_cpu_mod *mod, const fm_node *node) {
  fm_value value;
  return (node->op == FM_OP_LOAD || fm_op_is_search(node->op)) &&
         !fm_eval_read(mod->schedule->stages.graph, node, mod->schedule->bound[node->index].tensor,
                       mod->values, &value);
}

static bool any_new_miss(const fm_cpu_mod *mod) {
  for (int i = 0; i < mod->schedule->program->declaration_count; i++) {
    if (mod->environment.strayed[i] && !mod->misses[i].found) return true;
  }
  return false;
}

static bool operand_matters(const fm_cpu_mod *mod, const fm_node *node, int k) {
  if (node->op == FM_OP_SELECT) return k == 0 || (k == 1) == mod->values[node->operands[0]].i;
  if (node->op == FM_OP_MUL) {
    fm_value factor = mod->values[node->operands[1 - k]];
    return mod->tainted[node->operands[1 - k]] ||
           (node->type == FM_TYPE_FLOAT ? factor.f != 0 : factor.i != 0);
  }
  if (node->type != FM_TYPE_BOOL || (node->op != FM_OP_AND && node->op != FM_OP_OR)) return true;
  fm_id other = node->operands[1 - k];
  return mod->tainted[other] || mod->values[other].i != (node->op == FM_OP_OR);
}

static void find_taint(fm_cpu_mod *mod, fm_id id);

/* Gives whether a read out of range decided this term of the loop. */
static bool run_term(fm_cpu_mod *mod, const fm_node *loop, int64_t term) {
  const fm_graph *graph = mod->schedule->stages.graph;
  fm_id_list body = fm_graph_body(graph, loop);
  fm_eval_term(graph, loop, term, &mod->environment, mod->values);
  for (int i = 0; i < body.count; i++) find_taint(mod, body.ids[i]);
  return mod->tainted[loop->operands[0]];
}

/* The first term that taints the loop, or -1. One sound term that holds settles an `any`. */
static int64_t find_tainted_term(fm_cpu_mod *mod, const fm_node *loop) {
  int64_t first = -1;
  for (int64_t term = 0; term < mod->values[loop->operands[1]].i; term++) {
    bool tainted = run_term(mod, loop, term);
    if (tainted && first < 0) first = term;
    if (!tainted && loop->op == FM_OP_ANY && mod->values[loop->operands[0]].i) return -1;
  }
  return first;
}

static void find_taint(fm_cpu_mod *mod, fm_id id) {
  const fm_node *node = &mod->schedule->stages.graph->nodes[id];
  bool is_loop = fm_op_is_loop(node->op);
  bool tainted = is_loop ? find_tainted_term(mod, node) >= 0 : is_miss(mod, node);
  for (int k = is_loop; k < node->operand_count && !tainted; k++) {
    tainted = mod->tainted[node->operands[k]] && operand_matters(mod, node, k);
  }
  mod->tainted[id] = tainted;
}

static void record_miss(fm_cpu_mod *mod, const fm_node *read, int64_t task) {
  fm_cpu_miss *miss = &mod->misses[read->index];
  *miss = (fm_cpu_miss){.found = true, .task = task};
  for (int k = 0; k < read->operand_count - fm_op_is_search(read->op); k++) {
    miss->indices[k] = mod->values[read->operands[k]].i;
  }
}

/* Passes a node's blame on to its operands. A loop blames its first tainted term. */
static void blame(fm_cpu_mod *mod, fm_id id, int64_t task) {
  const fm_graph *graph = mod->schedule->stages.graph;
  const fm_node *node = &graph->nodes[id];
  bool is_to_blame = mod->needed[id] && mod->tainted[id], is_loop = fm_op_is_loop(node->op);
  mod->needed[id] = false;
  if (!is_to_blame) return;
  for (int k = is_loop; k < node->operand_count; k++) {
    if (operand_matters(mod, node, k)) mod->needed[node->operands[k]] = true;
  }
  if (is_miss(mod, node) && !mod->misses[node->index].found) record_miss(mod, node, task);
  int64_t term = is_loop ? find_tainted_term(mod, node) : -1;
  if (term < 0) return;
  mod->needed[node->operands[0]] = run_term(mod, node, term);
  fm_id_list body = fm_graph_body(graph, node);
  for (int i = body.count - 1; i >= 0; i--) blame(mod, body.ids[i], task);
}

void fm_cpu_mod_watch(fm_cpu_mod *mod, fm_id root, int64_t task) {
  if (root <= FM_NO_NODE || !any_new_miss(mod)) return;
  const fm_node *nodes = mod->schedule->stages.graph->nodes;
  for (fm_id id = 0; id <= root; id++) {
    if (!nodes[id].counters) find_taint(mod, id);
  }
  mod->needed[root] = true;
  for (fm_id id = root; id >= 0; id--) {
    if (!nodes[id].counters) blame(mod, id, task);
  }
}

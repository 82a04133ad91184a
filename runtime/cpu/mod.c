#include "runtime/cpu/mod.h"

#include <string.h>

static fm_cpu_stage own_stage(const fm_node *node) {
  if (node->op != FM_OP_INPUT) return FM_CPU_HEAD;
  if (node->index == FM_INPUT_SCORE || node->index == FM_INPUT_KV) return FM_CPU_SCORE;
  return node->index == FM_INPUT_Q ? FM_CPU_ROW : FM_CPU_HEAD;
}

static bool reserve(fm_id_list *list, int capacity, fm_arena *arena) {
  *list = (fm_id_list){FM_ARENA_NEW(arena, fm_id, (size_t)capacity), 0};
  return list->ids != NULL;
}

static void add(fm_id_list *list, fm_id id) { list->ids[list->count++] = id; }

bool fm_cpu_schedule_init(fm_cpu_schedule *schedule, const fm_program *program,
                          const fm_bound *bound, fm_arena *arena) {
  const fm_graph *graph = &program->graph;
  *schedule = (fm_cpu_schedule){.program = program, .bound = bound};
  bool *in_mask = FM_ARENA_NEW(arena, bool, (size_t)graph->count);
  fm_cpu_stage *stages = FM_ARENA_NEW(arena, fm_cpu_stage, (size_t)graph->count);
  if (!in_mask || !stages || !reserve(&schedule->loads, graph->count, arena)) return false;
  for (int stage = 0; stage < FM_CPU_STAGE_COUNT; stage++) {
    if (!reserve(&schedule->stages[stage], graph->count, arena)) return false;
  }
  if (program->mask != FM_NO_NODE) in_mask[program->mask] = true;
  fm_graph_mark_operands(graph, in_mask);

  for (fm_id id = 0; id < graph->count; id++) {
    const fm_node *node = &graph->nodes[id];
    stages[id] = own_stage(node);
    for (int k = 0; k < node->operand_count; k++) {
      if (stages[node->operands[k]] > stages[id]) stages[id] = stages[node->operands[k]];
    }
    add(&schedule->stages[stages[id] == FM_CPU_SCORE && in_mask[id] ? FM_CPU_MASK : stages[id]],
        id);
    if (node->op == FM_OP_LOAD) add(&schedule->loads, id);
  }
  return true;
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
  return mod->values && mod->tainted && mod->needed && mod->misses;
}

void fm_cpu_mod_run(fm_cpu_mod *mod, fm_cpu_stage stage) {
  const fm_cpu_schedule *schedule = mod->schedule;
  fm_environment environment = {mod->inputs, schedule->bound};
  fm_eval_nodes(&schedule->program->graph, schedule->stages[stage].ids,
                schedule->stages[stage].count, &environment, mod->values);
}

static fm_cpu_miss examine(const fm_cpu_mod *mod, const fm_node *load) {
  fm_cpu_miss miss = {0};
  for (int k = 0; k < load->operand_count; k++) miss.indices[k] = mod->values[load->operands[k]].i;
  fm_value value;
  miss.found = !fm_eval_load(mod->schedule->bound[load->index].tensor, miss.indices, &value);
  return miss;
}

static bool any_new_miss(const fm_cpu_mod *mod) {
  const fm_cpu_schedule *schedule = mod->schedule;
  for (int i = 0; i < schedule->loads.count; i++) {
    const fm_node *load = &schedule->program->graph.nodes[schedule->loads.ids[i]];
    if (!mod->misses[load->index].found && examine(mod, load).found) return true;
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

void fm_cpu_mod_watch(fm_cpu_mod *mod, fm_id root, int64_t task) {
  if (root <= FM_NO_NODE || !any_new_miss(mod)) return;
  const fm_node *nodes = mod->schedule->program->graph.nodes;
  for (fm_id id = 0; id <= root; id++) {
    bool tainted = nodes[id].op == FM_OP_LOAD && examine(mod, &nodes[id]).found;
    for (int k = 0; k < nodes[id].operand_count && !tainted; k++) {
      tainted = mod->tainted[nodes[id].operands[k]] && operand_matters(mod, &nodes[id], k);
    }
    mod->tainted[id] = tainted;
  }
  memset(mod->needed, 0, (size_t)root * sizeof *mod->needed);
  mod->needed[root] = true;
  for (fm_id id = root; id >= 0; id--) {
    const fm_node *node = &nodes[id];
    if (!mod->needed[id] || !mod->tainted[id]) continue;
    for (int k = 0; k < node->operand_count; k++) {
      if (operand_matters(mod, node, k)) mod->needed[node->operands[k]] = true;
    }
    if (node->op == FM_OP_LOAD && !mod->misses[node->index].found) {
      mod->misses[node->index] = examine(mod, node);
      mod->misses[node->index].task = task;
    }
  }
}

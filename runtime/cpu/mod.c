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

static fm_cpu_miss examine(const fm_cpu_mod *mod, const fm_node *load) {
  fm_cpu_miss miss = {0};
  for (int k = 0; k < load->operand_count; k++) miss.indices[k] = mod->values[load->operands[k]].i;
  fm_value value;
  miss.found = !fm_eval_load(mod->schedule->bound[load->index].tensor, miss.indices, &value);
  return miss;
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

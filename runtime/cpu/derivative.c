/* Differentiates a copy of a mod's graph, and sends each read's gradient to its element. */
#include "runtime/cpu/derivative.h"

#include "codegen/autodiff/derivative.h"

static bool derive_root(fm_cpu_derivative *derivative, fm_id root, const fm_job *job,
                        fm_cpu_param_grads *reads, fm_arena *arena) {
  if (root == FM_NO_NODE) return true;
  fm_graph *graph = &derivative->program.graph;
  fm_id *adjoints = FM_ARENA_NEW(arena, fm_id, (size_t)root + 1);
  reads->items = FM_ARENA_NEW(arena, fm_cpu_param_grad, (size_t)root + 1);
  if (!adjoints || !reads->items || graph->status != FM_OK) return false;
  fm_derive(graph, root, fm_graph_float(graph, 1), adjoints);
  for (fm_id id = 0; id <= root; id++) {
    const fm_node *node = &graph->nodes[id];
    if (adjoints[id] == FM_NO_NODE) continue;
    if (node->op == FM_OP_INPUT) derivative->dscore = adjoints[id];
    if (node->op == FM_OP_LOAD && job->learned[node->index]) {
      reads->items[reads->count++] = (fm_cpu_param_grad){id, adjoints[id]};
    }
  }
  return graph->status == FM_OK;
}

static bool list_roots(fm_cpu_derivative *derivative, fm_arena *arena) {
  fm_cpu_param_grads score = derivative->of_score, sink = derivative->of_sink;
  int count = 1 + score.count + sink.count;
  fm_id *root = FM_ARENA_NEW(arena, fm_id, (size_t)count);
  if (!root) return false;
  derivative->roots = (fm_id_list){root, count};
  *root++ = derivative->dscore;
  for (int i = 0; i < score.count; i++) *root++ = score.items[i].derivative;
  for (int i = 0; i < sink.count; i++) *root++ = sink.items[i].derivative;
  return true;
}

static size_t element_count(const fm_tensor *tensor) {
  size_t count = tensor != NULL;
  for (int i = 0; tensor && i < tensor->rank; i++) count *= (size_t)tensor->sizes[i];
  return count;
}

fm_status fm_cpu_derivative_init(fm_cpu_derivative *derivative, const fm_program *program,
                                 const fm_job *job, fm_arena *arena, fm_fault *fault) {
  *derivative = (fm_cpu_derivative){.program = *program, .dscore = FM_NO_NODE};
  fm_graph *graph = &derivative->program.graph;
  *graph = (fm_graph){0};
  for (fm_id id = 0; id < program->graph.count; id++)
    (void)fm_graph_intern(graph, &program->graph.nodes[id]);
  derivative->firsts = FM_ARENA_NEW(arena, size_t, (size_t)program->declaration_count);
  if (!derivative->firsts ||
      !derive_root(derivative, program->score, job, &derivative->of_score, arena) ||
      !derive_root(derivative, program->sink, job, &derivative->of_sink, arena) ||
      !list_roots(derivative, arena) || graph->status != FM_OK) {
    if (graph->status != FM_ERROR_LIMIT) return FM_FAIL_MEMORY(fault);
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the mod's derivative has too many operations");
  }
  for (int i = 0; i < program->declaration_count; i++) {
    derivative->firsts[i] = derivative->sum_count;
    derivative->sum_count += element_count(job->learned[i]);
  }
  return FM_OK;
}

/* The row-major place of a load's element; false where it is out of range. */
static bool element_of(const fm_cpu_mod *mod, const fm_node *load, size_t *element) {
  const int64_t *sizes = mod->schedule->bound[load->index].tensor->sizes;
  *element = 0;
  for (int axis = 0; axis < load->operand_count; axis++) {
    int64_t index = mod->values[load->operands[axis]].i;
    if (index < 0) index += sizes[axis];
    if (index < 0 || index >= sizes[axis]) return false;
    *element = *element * (size_t)sizes[axis] + (size_t)index;
  }
  return true;
}

void fm_cpu_derivative_add(const fm_cpu_derivative *derivative, fm_cpu_param_grads reads,
                           const fm_cpu_mod *mod, double gradient, double *sums) {
  for (int i = 0; i < reads.count; i++) {
    const fm_node *load = &derivative->program.graph.nodes[reads.items[i].load];
    size_t element = 0;
    if (!element_of(mod, load, &element)) continue;
    sums[derivative->firsts[load->index] + element] +=
        gradient * mod->values[reads.items[i].derivative].f;
  }
}

void fm_cpu_derivative_store(const fm_cpu_derivative *derivative, const fm_job *job,
                             const double *sums) {
  for (int i = 0; i < derivative->program.declaration_count; i++) {
    for (size_t j = 0, count = element_count(job->learned[i]); j < count; j++) {
      ((float *)job->learned[i]->data)[j] = (float)sums[derivative->firsts[i] + j];
    }
  }
}

/* Differentiates a copy of a mod's graph, and sends each read's gradient to its element. */
#include "runtime/cpu/derivative.h"

#include <stdlib.h>

static fm_id *add_roots(fm_id *root, fm_param_grads reads) {
  for (int i = 0; i < reads.count; i++) {
    *root++ = reads.items[i].load;
    *root++ = reads.items[i].derivative;
    *root++ = reads.items[i].terms;
    *root++ = reads.items[i].factor;
  }
  return root;
}

static bool derive(fm_cpu_derivative *derivative, const fm_job *job, fm_arena *arena) {
  fm_program *program = &derivative->program;
  bool learned[FM_MAX_WORDS];
  for (int i = 0; i < program->declaration_count; i++) learned[i] = job->learned[i] != NULL;
  derivative->dscore = fm_derive(&program->graph, program->score, learned, &derivative->of_score);
  (void)fm_derive(&program->graph, program->sink, learned, &derivative->of_sink);
  int count = 1 + 4 * (derivative->of_score.count + derivative->of_sink.count);
  fm_id *roots = FM_ARENA_NEW(arena, fm_id, (size_t)count);
  if (!roots) return false;
  derivative->roots = (fm_id_list){roots, count};
  *add_roots(add_roots(roots, derivative->of_score), derivative->of_sink) = derivative->dscore;
  return program->graph.status == FM_OK;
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
  if (!derivative->firsts || !derive(derivative, job, arena)) {
    if (graph->status != FM_ERROR_LIMIT) return FM_FAIL_MEMORY(fault);
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the mod's derivative has too many operations");
  }
  for (int i = 0; i < program->declaration_count; i++) {
    derivative->firsts[i] = derivative->sum_count;
    derivative->sum_count += element_count(job->learned[i]);
  }
  return FM_OK;
}

void fm_cpu_derivative_free(fm_cpu_derivative *derivative) {
  fm_graph_free(&derivative->program.graph);
  free(derivative->of_score.items);
  free(derivative->of_sink.items);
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

static void add_to_read(const fm_cpu_derivative *derivative, const fm_param_grad *read,
                        const fm_cpu_mod *mod, double gradient, double *sums) {
  const fm_node *load = &derivative->program.graph.nodes[read->load];
  size_t element = 0;
  if (!element_of(mod, load, &element)) return;
  sums[derivative->firsts[load->index] + element] += gradient * mod->values[read->derivative].f;
}

void fm_cpu_derivative_add(const fm_cpu_derivative *derivative, fm_param_grads reads,
                           fm_cpu_mod *mod, double gradient, double *sums) {
  const fm_value *values = mod->values;
  int64_t most_terms = 0;
  for (int i = 0; i < reads.count; i++) {
    const fm_param_grad *read = &reads.items[i];
    if (read->terms == FM_NO_NODE) {
      add_to_read(derivative, read, mod, gradient, sums);
    } else if (values[read->terms].i > most_terms) {
      most_terms = values[read->terms].i;
    }
  }
  for (int64_t term = 0; term < most_terms; term++) {
    mod->inputs[FM_INPUT_TERM].i = term;
    fm_cpu_mod_run(mod, FM_STAGE_TERM);
    for (int i = 0; i < reads.count; i++) {
      const fm_param_grad *read = &reads.items[i];
      if (read->terms == FM_NO_NODE || term >= values[read->terms].i ||
          values[read->derivative].f == 0)
        continue;
      add_to_read(derivative, read, mod, gradient * values[read->factor].f, sums);
    }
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

/* Runs the tile test on the host, which cannot see tensors. */
#include <stdlib.h>
#include <string.h>

#include "codegen/passes/optimised.h"

fm_needed fm_list_needed(fm_work *work, const fm_id *roots, int root_count) {
  bool *live = fm_work_live(work, roots, root_count);
  fm_needed needed = {fm_work_array(work, work->graph.count, sizeof(fm_id)), 0};
  for (fm_id id = 0; live && needed.ids && id < work->graph.count; id++) {
    if (live[id]) needed.ids[needed.count++] = id;
  }
  free(live);
  return needed;
}

void fm_variant_list_host_nodes(fm_variant *variant) {
  variant->may_keep_nodes = fm_list_needed(&variant->work, &variant->host_tile_test.may_keep, 1);
  variant->keeps_all_nodes = fm_list_needed(&variant->work, &variant->host_tile_test.keeps_all, 1);
}

static bool holds(const fm_variant *variant, fm_needed test, const fm_environment *environment,
                  fm_box box, fm_value *scratch) {
  fm_value inputs[FM_INPUT_SUMMARY];
  memcpy(inputs, environment->inputs, FM_INPUT_COUNT * sizeof *inputs);
  inputs[FM_INPUT_Q_FIRST].i = box.q_first;
  inputs[FM_INPUT_Q_LAST].i = box.q_last;
  inputs[FM_INPUT_KV_FIRST].i = box.kv_first;
  inputs[FM_INPUT_KV_LAST].i = box.kv_last;
  fm_environment with_box = {inputs, .bound = environment->bound};
  fm_eval_nodes(&variant->work.graph, test.ids, test.count, &with_box, scratch);
  return scratch[test.ids[test.count - 1]].i != 0;
}

bool fm_variant_may_keep(const fm_variant *variant, const fm_environment *environment, fm_box box,
                         fm_value *scratch) {
  return holds(variant, variant->may_keep_nodes, environment, box, scratch);
}

bool fm_variant_keeps_all(const fm_variant *variant, const fm_environment *environment, fm_box box,
                          fm_value *scratch) {
  return holds(variant, variant->keeps_all_nodes, environment, box, scratch);
}

size_t fm_variant_scratch_count(const fm_variant *variant) {
  fm_tile_test test = variant->host_tile_test;
  return (size_t)(test.may_keep > test.keeps_all ? test.may_keep : test.keeps_all) + 1;
}

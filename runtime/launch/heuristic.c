#include "runtime/launch/heuristic.h"

#include "runtime/args/validate.h"

int fm_query_shift(const fm_job *job) {
  const fm_call *call = job->call;
  bool at_end = (call->flags & FM_CALL_QUERIES_AT_END) || call->queries.positions;
  int shift =
      at_end ? job->shape.kv_len - job->shape.q_len : call->queries.position - call->keys.position;
  return shift > 0 ? shift : 0;
}

typedef struct shifted_rule {
  fm_box_rule *rule;
  void *user;
  fm_scope scope;
  int shift;
} shifted_rule;

static bool may_keep_shifted(void *user, fm_box box) {
  const shifted_rule *shifted = user;
  box.q_first += shifted->shift;
  box.q_last += shifted->shift;
  return shifted->rule(shifted->user, &shifted->scope, box);
}

int fm_heuristic_pick(const fm_launch_config *configs, int count, const fm_job *job,
                      int multiprocessors, fm_box_rule *rule, void *user) {
  const fm_shape *shape = &job->shape;
  if (fm_shape_is_empty(shape) || !shape->kv_len) return 0;
  int shift = fm_query_shift(job);
  fm_scope scope = {.words = job->words,
                    .batch = shape->batch,
                    .heads = shape->heads,
                    .kv_heads = shape->kv_heads,
                    .q_len = shape->q_len + shift,
                    .kv_len = shape->kv_len};
  shifted_rule shifted = {rule, user, scope, shift};
  return fm_cost_model_best(configs, count, shape, multiprocessors, rule ? may_keep_shifted : NULL,
                            &shifted);
}

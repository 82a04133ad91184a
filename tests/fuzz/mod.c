/* Any bytes as a .mod file: through the parser, the optimiser, the emitter and the CPU back end. */
#include <stdbool.h>

#include "codegen/analysis/facts.h"
#include "runtime/kernels/mod.h"
#include "tests/fuzz/fuzz.h"

enum { BATCH = 2, HEADS = 2, KV_HEADS = 1, Q_LEN = 3, KV_LEN = 5, DIM = 2, ANY_SIZE = 2 };
enum { MOST_ELEMENTS = 256 };

typedef struct bound {
  fm_binding bindings[FM_MAX_WORDS];
  fm_tensor tensors[FM_MAX_WORDS];
  const char *float_tensors[FM_MAX_WORDS];
  size_t count, float_count;
} bound;

static int64_t size_of(int64_t dim) {
  static const int64_t sizes[] = {[-FM_DIM_ANY] = ANY_SIZE,     [-FM_DIM_B] = BATCH,
                                  [-FM_DIM_H] = HEADS,          [-FM_DIM_H_KV] = KV_HEADS,
                                  [-FM_DIM_Q_LEN] = Q_LEN,      [-FM_DIM_KV_LEN] = KV_LEN,
                                  [-FM_DIM_COMPUTED] = ANY_SIZE};
  return dim < 0 ? sizes[-dim] : dim;
}

/* Every tensor views the same bytes, and a large one repeats them. */
static fm_tensor tensor_for(const fm_declaration *declared) {
  static int64_t contents[MOST_ELEMENTS] = {1, -1, 3, 0, INT64_MIN, 0x3f8000003f80, INT64_MAX};
  fm_tensor tensor = {contents, declared->dtype, .rank = declared->rank};
  int64_t stride = 1;
  for (int axis = declared->rank; axis-- > 0;) {
    int64_t size = tensor.sizes[axis] = size_of(declared->dims[axis]);
    if (size == 0 || size > MOST_ELEMENTS / stride) continue;
    tensor.strides[axis] = stride;
    stride *= size;
  }
  return tensor;
}

static void bind_all(const fm_mod *mod, bound *all) {
  all->count = all->float_count = 0;
  const fm_declaration *declared = NULL;
  for (size_t i = 0; (declared = fm_mod_declaration(mod, i)); i++) {
    if (declared->has_default) continue;
    all->tensors[i] = tensor_for(declared);
    all->bindings[all->count++] =
        (fm_binding){declared->name, declared->rank ? &all->tensors[i] : NULL, 1};
    bool is_float = declared->dtype <= FM_F32;
    if (declared->rank && is_float) all->float_tensors[all->float_count++] = declared->name;
  }
}

static bool is_past_a_limit(fm_status status) {
  return status == FM_ERROR_LIMIT || status == FM_ERROR_UNSUPPORTED;
}

static void emit(fm_mod *mod, fm_kernel_desc desc) {
  desc.struct_size = sizeof desc;
  desc.dtype = FM_BF16;
  desc.head_dim = 64;
  void *code = NULL;
  size_t size = 0;
  fm_status status = fm_emit(mod, &desc, FM_FORMAT_CUDA, &code, &size);
  REQUIRE(status == FM_OK ? strlen(code) == size : is_past_a_limit(status));
  fm_free(code);
}

/* The analysis trusts the optimised tile test, and the sample runs the mask as written. */
static void compare_kept_pairs(fm_mod *mod, const fm_call *call) {
  uint64_t count = 0;
  for (int head = 0; head < BATCH * HEADS; head++) {
    uint8_t kept[Q_LEN * KV_LEN];
    fm_sample_desc area = {sizeof area,      head / HEADS,       head % HEADS,
                           .q_count = Q_LEN, .kv_count = KV_LEN, .kept = kept};
    REQUIRE(fm_mod_sample(mod, call, &area) == FM_OK);
    for (size_t i = 0; i < sizeof kept; i++) count += kept[i];
  }
  fm_analysis analysis = {.struct_size = sizeof analysis};
  fm_status status = fm_mod_analyse(mod, NULL, call, &analysis);
  REQUIRE(status == FM_OK ? analysis.kept_pairs == count : is_past_a_limit(status));
}

/* A loop may ask for 2^30 terms, which is slow but no fault. */
static bool ends_soon(const fm_program *program) {
  enum { MOST_WORK = 1 << 16 };
  static fm_id ids[FM_MAX_NODES];
  static fm_value highest[FM_MAX_NODES];
  fm_work work = {.program = program};
  for (fm_id id = 0; id < program->graph.count; id++) {
    ids[id] = fm_graph_intern(&work.graph, &program->graph.nodes[id]);
    highest[id] = fm_work_facts(&work, id).range.high;
  }
  fm_work_free(&work);
  return fm_eval_work(&program->graph, ids, program->graph.count, highest) <= MOST_WORK;
}

static void run(fm_mod *mod, const bound *all) {
  static float inputs[BATCH * HEADS * KV_LEN * DIM] = {1, -2, 0.5F, 3};
  static float out[BATCH * HEADS * Q_LEN * DIM];
  const int64_t queries[] = {BATCH, HEADS, Q_LEN, DIM}, keys[] = {BATCH, KV_HEADS, KV_LEN, DIM};
  fm_call call = {sizeof call,
                  .q = fm_tensor_contiguous(inputs, FM_F32, 4, queries),
                  .k = fm_tensor_contiguous(inputs, FM_F32, 4, keys),
                  .v = fm_tensor_contiguous(inputs, FM_F32, 4, keys),
                  .out = fm_tensor_contiguous(out, FM_F32, 4, queries),
                  .bindings = all->bindings,
                  .binding_count = all->count};
  fm_kernel_desc cpu = {sizeof cpu, .backend = FM_BACKEND_CPU};
  fm_status status = fm_attention(mod, &cpu, &call);
  /* A default may not fit its parameter, and a declared size may be too large to bind. */
  REQUIRE(status == FM_OK || status == FM_ERROR_ARGUMENT || status == FM_ERROR_LIMIT);
  if (status == FM_OK) compare_kept_pairs(mod, &call);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static bound all;
  fm_mod_desc desc = {sizeof desc, size ? (const char *)data : "", .source_size = size};
  fm_mod *mod = NULL;
  fm_status status = fm_mod_parse(&desc, &mod);
  if (status != FM_OK) {
    REQUIRE(status == FM_ERROR_SOURCE || status == FM_ERROR_LIMIT);
    REQUIRE(!mod && *fm_last_error()->message);
    return 0;
  }
  bind_all(mod, &all);
  emit(mod, (fm_kernel_desc){.arch = 90});
  emit(mod, (fm_kernel_desc){.arch = 80,
                             .math = size % 2 ? FM_MATH_PRECISE : FM_MATH_FAST,
                             .features = FM_FEATURE_BACKWARD,
                             .learned = all.float_tensors,
                             .learned_count = all.float_count});
  if (ends_soon(&mod->program)) run(mod, &all);
  fm_mod_free(mod);
  return 0;
}

/* The portable template and the plan kernel, run on the host and compared with the CPU back end.
 * Each new mod, target or configuration costs a compile, so cases share them where they can. */
#include "runtime/kernels/mod.h"
#include "tests/emulation/host_driver.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

/* Everything at once: a mask from a tensor, staged columns and diagonals, and a sink. */
#define BUSY_MOD \
  "pads: bool[B, KV_LEN]\nbias: f32[H, KV_LEN]\n" MASK("q + 40 >= kv and (kv < 70 or ~pads[b, kv])") \
      SCORE("score + bias[h, kv] + sin(0.1 * (q - kv))") \
      "def sink_mod(b, h, q): return 0.5 * h - b + q % 3\n"

/* Rows of many runs, with full, partial and empty tiles. The period differs from head to head. */
#define STRIPES MASK("(kv + q // 8) % (256 + 64 * h) < 140 and q >= 20")

static const arrangement MISALIGNED = {.offset = 1, .padding = 3};
static const arrangement BACKWARDS = {.order = "0312", .reversed = 0xF};
static const arrangement ROWS_BACKWARDS = {.order = "0213", .reversed = 0x7};

typedef struct tile_counts {
  uint64_t full, stored, evaluated;
} tile_counts;

static tile_counts count_planned_tiles(const fm_plan_args *args) {
  const fm_plan_view *plan = &args->plan;
  tile_counts counts = {0};
  for (int row = 0; row < plan->slices * args->problem.rows; row++) {
    int tiles = 0;
    for (int i = 0; i < plan->sizes[row].runs; i++) {
      fm_run run = plan->runs[row * plan->runs_per_row + i];
      uint64_t *count = run.slot >= 0 ? &counts.stored : &counts.evaluated;
      *(run.slot == FM_SLOT_FULL ? &counts.full : count) += (uint64_t)run.count;
      tiles += run.count;
    }
    assert_int_equal(tiles, plan->sizes[row].tiles);
  }
  return counts;
}

/* fm_mod_analyse counts pair by pair, on the host. */
static void check_plan(rig *ready, fm_kernel *kernel) {
  rig_check(ready, kernel);
  if (!fm_config_has_plan(&kernel->launch)) return;
  fm_kernel_desc desc = ready->desc;
  desc.config = fm_kernel_get_info(kernel)->config;
  fm_analysis exact = {.struct_size = sizeof exact};
  EXPECT_OK(fm_mod_analyse(ready->host.mod, &desc, &ready->host.call, &exact));
  const fm_plan_args *args = host_driver_last_plan();
  tile_counts counts = count_planned_tiles(args);
  uint64_t heads_per_slice =
      (uint64_t)(args->problem.batch * args->problem.heads / args->plan.slices);
  if (kernel->launch.pack_gqa) { /* a tile is kept if any of its heads needs it, and has no bits */
    uint64_t kept = counts.full + counts.evaluated, needed = exact.full_tiles + exact.partial_tiles;
    assert_in_range(needed, kept, kept * heads_per_slice);
    assert_int_equal(counts.stored, 0);
    return;
  }
  assert_int_equal(counts.full * heads_per_slice, exact.full_tiles);
  assert_int_equal(counts.stored * heads_per_slice, exact.partial_tiles);
  assert_int_equal(counts.evaluated, 0);
  assert_int_equal(host_driver_last_overlapped(), kernel->launch.spec.arch >= 90);
}

static void check_overflow(rig *ready, fm_kernel *kernel) {
  static const plan_limits limits[] = {{0, 1000}, {1, 1000}, {1000, 1}, {1, 2}};
  for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
    host_driver_limit_plans(&limits[i]);
    rig_check(ready, kernel);
    host_driver_limit_plans(NULL);
    assert_true(count_planned_tiles(host_driver_last_plan()).evaluated > 0);
  }
}

static void check_any_workspace(rig *ready, fm_kernel *kernel) {
  static const int bytes[] = {0x00, 0x5A, 0x80};
  for (size_t i = 0; i < sizeof bytes / sizeof *bytes; i++) {
    rig_new_workspace(ready, kernel, bytes[i]);
    rig_check(ready, kernel);
  }
  rig_check(ready, kernel); /* over what the last launch left */
}

static void add_kernel_sets(void) {
  static const struct {
    int arch;
    fm_dtype dtype;
  } kernel_sets[] = {{70, FM_F16}, {75, FM_F16}, {80, FM_BF16}, {70, FM_F32}, {120, FM_F32}};
  for (size_t i = 0; i < sizeof kernel_sets / sizeof *kernel_sets; i++) {
    gpu_case spec = {.source = BUSY_MOD,
                     .arch = kernel_sets[i].arch,
                     .dtype = kernel_sets[i].dtype,
                     SHAPE(2, 2, 1, 75, 139, 64),
                     .check = check_plan};
    const char *dtype = fm_dtype_name(spec.dtype);
    suite_add(spec, "sm_%d_%s", spec.arch, dtype);
    spec.sizes[0] = 1;
    spec.q_layout = spec.out_layout = BACKWARDS;
    spec.kv_layout = MISALIGNED;
    suite_add(spec, "sm_%d_%s_misaligned", spec.arch, dtype);
  }
}

static void add_head_dims(void) {
  static const struct {
    int arch;
    fm_dtype dtype;
    int head_dim, value_dim;
  } targets[] = {{80, FM_F16, 1, 1},     {80, FM_F16, 31, 77},   {86, FM_F16, 72, 40},
                 {80, FM_F16, 128, 128}, {89, FM_F16, 256, 256}, {80, FM_F16, 264, 504},
                 {70, FM_F16, 24, 130},  {75, FM_F16, 511, 300}, {75, FM_F32, 512, 133}};
  for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
    int head_dim = targets[i].head_dim, value_dim = targets[i].value_dim;
    gpu_case spec = {.example = "dense",
                     .arch = targets[i].arch,
                     .dtype = targets[i].dtype,
                     SHAPE(1, 2, 2, 21, 70, head_dim, value_dim)};
    suite_add(spec, "head_dim_%d_%d", head_dim, value_dim);
    if (head_dim != 31) continue;
    spec.q_layout = spec.kv_layout = (arrangement){.padding = 1}; /* aligned, but cut short */
    suite_add(spec, "head_dim_31_in_rows_of_32");
  }
}

static void add_shapes(void) {
#define CAUSAL .example = "causal", .arch = 90, .dtype = FM_F16
  static const int shapes[][5] = {{1, 1, 1, 1, 1},   {1, 2, 2, 5, 0},     {2, 6, 2, 1, 200},
                                  {1, 8, 1, 37, 37}, {1, 3, 1, 129, 128}, {1, 1, 1, 300, 257}};
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
    const int *n = shapes[i];
    suite_add((gpu_case){CAUSAL, SHAPE(n[0], n[1], n[2], n[3], n[4], 32), .check = check_plan},
              "shape_%d_%d_%d_%d_%d", n[0], n[1], n[2], n[3], n[4]);
  }
#define SMALL SHAPE(2, 2, 2, 70, 70, 32)
  CASE("rows_backwards", CAUSAL, SMALL, .q_layout = ROWS_BACKWARDS, .kv_layout = ROWS_BACKWARDS,
       .out_layout = ROWS_BACKWARDS);
  CASE("keys_backwards", CAUSAL, SMALL, .q_layout = MISALIGNED, .kv_layout = BACKWARDS,
       .out_layout = MISALIGNED, .without_lse = true);
  CASE("short_sequences", CAUSAL, SHAPE(2, 4, 2, 13, 49, 32), .for_short_sequences = true,
       .config = 2);
  CASE("large_scores", CAUSAL, SMALL, .scale = 6);
  CASE("any_workspace", CAUSAL, SHAPE(1, 1, 1, 270, 70, 32), .check = check_any_workspace);
  CASE("bounded_scores", .example = "softcap", .arch = 80, .dtype = FM_BF16, .once = true,
       SHAPE(1, 2, 1, 70, 130, 128));
}

static void add_plans(void) {
  gpu_case spec = {
      .source = STRIPES, .arch = 80, SHAPE(1, 2, 1, 140, 900, 16), .check = check_plan};
  suite_add(spec, "plan_of_stripes");
  spec.check = check_overflow;
  suite_add(spec, "plan_overflow");
  CASE("plan_of_documents", .example = "document", .arch = 80, .once = true,
       SHAPE(2, 1, 1, 500, 500, 16), .check = check_plan);
  CASE("plan_in_chunks", CAUSAL, SHAPE(1, 1, 1, 3, 34000, 32), .check = check_plan);
}

int main(void) {
  add_kernel_sets();
  add_head_dims();
  add_shapes();
  add_plans();
  return suite_run("emulation");
}

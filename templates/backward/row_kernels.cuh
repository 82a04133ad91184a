// The kernels around the main one, whose work is linear in the lengths: one readies each query's
// statistics and clears the accumulators, one differentiates the sink, and one converts them.
#pragma once
#include "templates/backward/gradients.cuh"
#include "templates/backward/loop_grads.cuh"
#include "templates/backward/query_stats.cuh"

namespace fm {

constexpr int kRowWarps = FM_ROW_THREADS / 32;
constexpr int kRowBlocks = 4;  // in a multiprocessor, at least

// One of all the tiles of queries, or of keys, that the longest sequence would have in every head.
struct TileTask {
  Sequence sequence;
  int head;
  int offset;  // from the sequence's first position

  template <int kTile>
  static FM_DEVICE TileTask find(const fm_backward_args &args, const fm_numbering &numbering,
                                 unsigned heads, unsigned index) {
    unsigned stream = index / numbering.per_sequence;
    return {Sequence(args.walk.problem, stream / heads), int(stream % heads),
            int(index % numbering.per_sequence * kTile)};
  }
};

FM_DEVICE unsigned query_tasks(const fm_backward_args &args) {
  if (config::kShortSequences && !args.dq_accum.totals) return 0;
  return args.walk.problem.batch * args.walk.problem.heads * args.query_tiles.per_sequence;
}

FM_DEVICE unsigned key_tasks(const fm_backward_args &args) {
  if (config::kSplitsTail && !heads_share_keys(args)) return split_work_tiles(args);
  if (!args.dk_accum.totals) return 0;
  return args.walk.problem.batch * args.walk.problem.kv_heads * args.key_tiles.per_sequence;
}

FM_DEVICE TileTask query_task(const fm_backward_args &args, unsigned index) {
  return TileTask::find<kTileQueries>(args, args.query_tiles, args.walk.problem.heads, index);
}

FM_DEVICE TileTask key_task(const fm_backward_args &args, unsigned index) {
  return TileTask::find<kTileKeys>(args, args.key_tiles, args.walk.problem.kv_heads, index);
}

// ---- Before ------------------------------------------------------------------------------------

FM_DEVICE void prepare_queries(const fm_backward_args &args, const Words &mod,
                               const TileTask &task) {
  Extent queries = task.sequence.cols(args.walk.problem);
  int first = queries.first + task.offset;
  if (first >= queries.end) return;
  unsigned tile = query_tile_number(args, task.sequence, task.head, first);
  if (!config::kOwnsDq && !FM_KEY_LISTS)
    Accum(args.dq_accum, 0).clear_tile<kTileQueries * kHeadColumns>(tile);
  Preparation<FM_ROW_THREADS>(args, mod, task.sequence, task.head).run(first, stats_of(args, tile));
  if (QueryStats &stats = stats_of(args, tile); thread_index() == 0)
    stats.turns_taken = stats.keys_done = stats.is_converted = 0;
  if constexpr (FM_FOLLOWS_KEYS && kReadsRuns) {
    if (args.follows_plan && thread_index() < 32) deal_turns(args, task.sequence, task.head, first);
  }
}

FM_DEVICE void clear_key_accums(const fm_backward_args &args, unsigned index) {
  unsigned slot = index;
  if (split_work_tiles(args)) {
    if (FM_PLANNED) wait_for_previous_kernel();
    if (!is_split(args, find_work_tile(args.walk, args.tail.first + index))) return;
  } else {
    TileTask task = key_task(args, index);
    Extent keys = task.sequence.rows(args.walk.problem);
    if (task.offset >= keys.length()) return;
    slot = key_tile_number(args, task.sequence, task.head, keys.first + task.offset);
  }
#pragma unroll 1
  for (int slice = 0; slice < slice_count(args); ++slice) {
    unsigned tile = slot * slice_count(args) + slice;
    Accum(args.dk_accum, 0).clear_tile<kTileKeys * kHeadColumns>(tile);
    Accum(args.dv_accum, 0).clear_tile<kTileKeys * kValueColumns>(tile);
  }
}

FM_DEVICE long long grid_thread() {
  return (long long)block_index() * FM_ROW_THREADS + thread_index();
}
FM_DEVICE long long grid_threads() { return (long long)block_count() * FM_ROW_THREADS; }

// ---- The sink ----------------------------------------------------------------------------------

FM_DEVICE void differentiate_sink(const fm_backward_args &args, const Words &mod,
                                  const TileTask &task) {
  static_assert(kTileQueries <= FM_ROW_THREADS);
  Extent queries = task.sequence.cols(args.walk.problem);
  int first = queries.first + task.offset;
  if (first >= queries.end) return;
  const QueryStats &stats =
      stats_of(args, query_tile_number(args, task.sequence, task.head, first));
  Scope scope = make_scope(args.walk.problem, mod, task.sequence, task.head);
  int own = thread_index(), query = first + own;
  float weight = 0.0f, delta = 0.0f;
  if (own < kTileQueries && query < queries.end) {
    float lse = *HeadRows<float>(args.walk.lse, scope.b, scope.h, queries).at(query);
    float offset = stats.is_extreme ? stats.offsets[own / 2].of[own % 2] : -lse;
    float exponent = fm_min(variant::sink(scope, query) + offset, 0.0f);
    if (lse != -infinity()) weight = fm_exp(exponent - stats.log_sums[own / 2].of[own % 2] * kLn2);
    delta = stats.deltas[own / 2].of[own % 2];
  }
#pragma unroll
  for (int t = variant::kScoreParamGrads; t != variant::kScoreParamGrads + variant::kSinkParamGrads;
       ++t) {
    float gradient =
        weight == 0.0f ? 0.0f : -weight * delta * variant::sink_derivative(t, scope, query);
    bool in_loop = variant::read_kind(t).in_loop;
    int terms = in_loop ? warp_most(variant::term_count(t, scope, 0.0f, 0, query)) : 1;
    for (scope.term = 0; scope.term < terms; ++scope.term) {
      float share = in_loop ? term_gradient(t, scope, gradient, 0.0f, 0, query) : gradient;
      if (variant::read_kind(t).level == FM_READ_HEAD) {
        share = warp_sum(share);
        if (lane_index()) share = 0.0f;
      }
      add_param_grad(args, scope, t, share, 0.0f, 0, query, 0);
    }
  }
}

// ---- After -------------------------------------------------------------------------------------

// One tile of an accumulator, with a warp tile and up to 64 columns at a time for each warp.
template <int kRows, int kWidth>
FM_DEVICE void convert_tile(const fm_accum &accum, unsigned tile, const HeadRows<Element> &rows,
                            const Extent &extent, int position, float scale, int slices = 1) {
  constexpr int kAccumColumns = FM_ACCUM_COLUMNS(kWidth);
  constexpr int kPart = kAccumColumns % 64 == 0 ? 64 : kAccumColumns % 32 == 0 ? 32 : 16;
  constexpr int kParts = kAccumColumns / kPart;
#pragma unroll 1
  for (int part = thread_index() / 32; part < kRows / FM_WARP_TILE_ROWS * kParts;
       part += kRowWarps) {
    int warp_tile = part / kParts, column = part % kParts * kPart;
    Fragment<kPart> fragment = {};
    if ((!FM_RAGGED || position < extent.end) && !config::kOwnsDq) {
      auto read = [&](int slice) {
        return read_fragment<kPart>(Accum(accum, 0), warp_tile_offset<kRows, kAccumColumns>(
                                                         tile * slices + slice, warp_tile, column));
      };
      fragment = read(0);
#pragma unroll 1
      for (int slice = 1; slice < slices; ++slice) fragment.add(read(slice));
    }
    store_gradient<kWidth, true>(rows, extent, position + warp_tile * FM_WARP_TILE_ROWS, column,
                                 fragment, scale);
  }
}

FM_DEVICE void convert_queries(const fm_backward_args &args, const TileTask &task) {
  if (FM_KEY_LISTS) return;
  Extent queries = task.sequence.cols(args.walk.problem);
  int first = queries.first + task.offset;
  if (first >= queries.stop) return;
  // A block that owns its dQ has written every tile that met some keys.
  if (config::kOwnsDq && first < queries.end && task.sequence.rows(args.walk.problem).length() &&
      (!kReadsRuns || Visitors(args, task.sequence, task.head, first).exist())) {
    return;
  }
  unsigned tile = query_tile_number(args, task.sequence, task.head, first);
  if (kConvertsEarly && stats_of(args, tile).is_converted) return;
  convert_tile<kTileQueries, config::kHeadDim>(args.dq_accum, tile,
                                               {args.dq, task.sequence.b, task.head, queries},
                                               queries, first, dot_scale(args));
}

FM_DEVICE void convert_slot(const fm_backward_args &args, const Sequence &sequence, int head,
                            int first, unsigned slot) {
  Extent keys = sequence.rows(args.walk.problem);
  convert_tile<kTileKeys, config::kHeadDim>(args.dk_accum, slot, {args.dk, sequence.b, head, keys},
                                            keys, first, dot_scale(args), slice_count(args));
  convert_tile<kTileKeys, config::kValueDim>(args.dv_accum, slot, {args.dv, sequence.b, head, keys},
                                             keys, first, kept_scale(args.walk.dropout),
                                             slice_count(args));
}

FM_DEVICE void convert_keys(const fm_backward_args &args, unsigned index) {
  TileTask task;
  unsigned slot = index;
  if (split_work_tiles(args)) {
    Assignment found = find_work_tile(args.walk, args.tail.first + index);
    if (!is_split(args, found)) return;
    const WorkTile &own = found.work_tile;
    task = {own, found.kv_head, own.row - own.rows(args.walk.problem).first};
  } else {
    task = key_task(args, index);
  }
  Extent keys = task.sequence.rows(args.walk.problem);
  int first = keys.first + task.offset;
  if (first >= keys.stop) return;
  if (!split_work_tiles(args)) slot = key_tile_number(args, task.sequence, task.head, first);
  convert_slot(args, task.sequence, task.head, first, slot);
}

}  // namespace fm

// Blocks go from the last head to the first, here and below, so that each kernel begins with what
// the one before it left in L2.
extern "C" __global__ void __launch_bounds__(FM_ROW_THREADS, fm::kRowBlocks)
    fm_backward_prepare(const __grid_constant__ fm_backward_args args,
                        const __grid_constant__ fm::Words mod) {
  using namespace fm;
  // The plan kernel has waited for all before it, so this one need only outlast it.
  if (!args.follows_plan) wait_for_previous_kernel();
  let_next_kernel_start();
  unsigned index = block_count() - 1 - block_index();
  if (index < key_tasks(args)) {  // last, since they may wait for the plan
    clear_key_accums(args, index);
  } else if (index -= key_tasks(args); index < query_tasks(args)) {
    prepare_queries(args, mod, query_task(args, index));
  }
#pragma unroll
  for (int i = 0; i != config::kLearnedTensors; ++i) {
    LearnedAccum(args, i).clear(grid_thread(), grid_threads());
  }
  if (config::kOrdersDq && grid_thread() == 0)
    *static_cast<unsigned long long *>(args.walk.claims) = 0;
  if (block_index() == 0) wait_for_previous_kernel();
}

extern "C" __global__ void __launch_bounds__(FM_ROW_THREADS, fm::kRowBlocks)
    fm_backward_sinks(const __grid_constant__ fm_backward_args args,
                      const __grid_constant__ fm::Words mod) {
  using namespace fm;
  wait_for_previous_kernel();
  let_next_kernel_start();
  if constexpr (variant::kSinkParamGrads > 0)
    differentiate_sink(args, mod, query_task(args, block_index()));
}

extern "C" __global__ void __launch_bounds__(FM_ROW_THREADS, fm::kRowBlocks)
    fm_backward_convert(const __grid_constant__ fm_backward_args args,
                        const __grid_constant__ fm::Words mod) {
  using namespace fm;
  wait_for_previous_kernel();
  let_next_kernel_start();
  unsigned index = block_count() - 1 - block_index();
  if (index < query_tasks(args)) {
    convert_queries(args, query_task(args, index));
  } else if (index -= query_tasks(args); index < key_tasks(args)) {
    convert_keys(args, index);
  }
#pragma unroll
  for (int i = 0; i != config::kLearnedTensors; ++i) {
    LearnedAccum(args, i).convert(grid_thread(), grid_threads());
  }
}

// The module of fm_append: copies new rows into a cache, and rotates q and k on the way.
#include "templates/abi/append_arguments.h"
#include "templates/core/primitives.cuh"

namespace fm::append {

using Index = long long;

FM_DEVICE float widen_half(unsigned short bits, bool is_bf16) {
  return is_bf16 ? float_of(unsigned(bits) << 16) : fm_widen_f16(bits);
}

#if FM_ELEMENT_BYTES == 4
using Element = float;
FM_DEVICE float widened(Element value) { return value; }
FM_DEVICE Element narrowed(float value) { return value; }
#else
using Element = unsigned short;
FM_DEVICE float widened(Element bits) { return widen_half(bits, config::kBfloat16); }
FM_DEVICE Element narrowed(float value) { return Element(pack_half2(value, 0.0f)); }
#endif

FM_DEVICE Index within(Index value, Index least, Index most) {
  return value < least ? least : value > most ? most : value;
}

// A row of a tensor, in any head.
struct Place {
  Index batch, row;

  template <class T>
  FM_DEVICE T *in(const fm_view &view, int head) const {
    return static_cast<T *>(view.data) + batch * view.batch_stride + head * view.head_stride +
           row * view.row_stride;
  }
};

// A sequence's rows in a tensor, valid or not.
struct Span {
  Place first;
  Index rows;

  FM_DEVICE Span(const fm_extent_args &extent, int b, int longest) : first{b, 0}, rows(longest) {
    if (!extent.starts) return;
    first = {0, within(extent.starts[b], 0, extent.packed_rows)};
    rows = within(within(extent.starts[b + 1], 0, extent.packed_rows) - first.row, 0, longest);
  }
};

// The last sequence that starts at or before a packed row.
FM_DEVICE int sequence_of(const fm_append_args &args, Index row) {
  int low = 0;
  for (int high = args.sequences; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    (args.queries.starts[middle] <= row ? low : high) = middle;
  }
  return low;
}

FM_DEVICE Index first_position(const fm_extent_args &extent, int b) {
  return Index(extent.position) + (extent.positions ? extent.positions[b] : 0);
}

// Where a new row goes, and the row of the tables that rotates it.
struct Destination {
  bool is_valid = false, is_cached = false;
  Place cache = {};
  Index position = 0;

  FM_DEVICE Destination(const fm_append_args &args, Place source) {
    const int b = args.queries.starts ? sequence_of(args, source.row) : int(source.batch);
    const Span added(args.queries, b, args.most_new), held(args.keys, b, args.capacity);
    const Index index = source.row - added.first.row;
    const Index count =
        args.queries.lengths ? within(args.queries.lengths[b], 0, added.rows) : added.rows;
    is_valid = index >= 0 && index < count;
    if (!is_valid) return;

    const Index length = args.keys.lengths ? args.keys.lengths[b] : held.rows;
    const Index key = length + index - (args.after_lengths ? 0 : count);
    position = args.positions.data
                   ? *source.in<int>(args.positions, 0)
                   : key + first_position(args.keys, b) + first_position(args.queries, b);
    position = within(position, 0, args.table_rows - 1);
    is_cached = key >= 0 && key < held.rows;
    cache = {held.first.batch, held.first.row + key};
    const fm_pages &pages = args.pages;
    if (!is_cached || !pages.table) return;
    cache = {pages.table[b * pages.batch_stride + int(key) / pages.size * pages.page_stride],
             int(key) % pages.size};
    is_cached = cache.batch >= 0 && cache.batch < pages.count;
  }
};

// Neighbouring columns, which one instruction moves.
template <int kWidth>
struct alignas(kWidth * sizeof(Element)) Columns {
  Element values[kWidth];
};

FM_DEVICE float table_entry(const fm_append_args &args, const fm_view &table, Index position,
                            int pair) {
  const Index offset = position * table.row_stride + pair * table.column_stride;
  if (args.table_is_f32) return static_cast<const float *>(table.data)[offset];
  return widen_half(static_cast<const unsigned short *>(table.data)[offset], args.table_is_bf16);
}

// A task reads all its columns before it writes them, so q may be rotated in place.
template <int kWidth>
FM_DEVICE void run_task(const fm_append_args &args, const fm_append_part &part, int task,
                        Place source, Place target, Index position) {
  using Chunk = Columns<kWidth>;
  const int head = task / part.tasks_per_head, step = task % part.tasks_per_head;
  const Element *from = source.in<const Element>(part.from, head);
  Element *to = target.in<Element>(part.to, head);
  auto load = [&](int column) {
    return *reinterpret_cast<const Chunk *>(from + column * part.from.column_stride);
  };
  auto store = [&](int column, Chunk chunk) {
    *reinterpret_cast<Chunk *>(to + column * part.to.column_stride) = chunk;
  };
  if (step >= part.rotations) {
    int column = (step - part.rotations) * kWidth;
    if (column >= args.rotary_start) column += 2 * part.rotations * kWidth;
    return store(column, load(column));
  }

  const int first_pair = step * kWidth;
  const int low = args.rotary_start + (args.is_interleaved ? 2 * first_pair : first_pair);
  const int high = low + (args.is_interleaved ? kWidth : args.rotary_pairs);
  Chunk chunks[2] = {load(low), load(high)};
  auto rotate = [&](int pair, Element &first, Element &second) {
    const float cos = table_entry(args, args.cos, position, first_pair + pair);
    const float sin = table_entry(args, args.sin, position, first_pair + pair);
    const float x = widened(first), y = widened(second);
    first = narrowed(multiply_add(x, cos, -multiply_unfused(y, sin)));
    second = narrowed(multiply_add(y, cos, multiply_unfused(x, sin)));
  };
  auto column = [&](int i) -> Element & { return chunks[i / kWidth].values[i % kWidth]; };
  if (args.is_interleaved) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) rotate(i, column(2 * i), column(2 * i + 1));
  } else {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) rotate(i, column(i), column(kWidth + i));
  }
  store(low, chunks[0]);
  store(high, chunks[1]);
}

// A thread has one task of one new row.
FM_DEVICE void run(const fm_append_args &args) {
  const unsigned row = block_index() / args.blocks_per_row;
  int task = block_index() % args.blocks_per_row * FM_APPEND_THREADS + thread_index();
  if (task >= args.q.tasks + args.k.tasks + args.v.tasks) return;
  const Place source = {row / args.new_rows, row % args.new_rows};
  const Destination found(args, source);
  const bool is_q = task < args.q.tasks, is_v = task >= args.q.tasks + args.k.tasks;
  if (!(is_q ? found.is_valid : found.is_cached)) return;
  const fm_append_part &part = is_q ? args.q : is_v ? args.v : args.k;
  task -= (is_q ? 0 : args.q.tasks) + (is_v ? args.k.tasks : 0);
  const Place target = is_q ? source : found.cache;
  if (args.width == 1) {
    run_task<1>(args, part, task, source, target, found.position);
  } else {
    run_task<sizeof(Vector) / sizeof(Element)>(args, part, task, source, target, found.position);
  }
}

}  // namespace fm::append

extern "C" __global__ void __launch_bounds__(FM_APPEND_THREADS)
    fm_append_rows(const __grid_constant__ fm_append_args args) {
  fm::wait_for_previous_kernel();
  fm::let_next_kernel_start();
  fm::append::run(args);
}

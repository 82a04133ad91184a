// The module of fm_append: copies new rows into a cache, and on the way rotates q and k, and
// quantises k and v.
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
  int b;
  Place cache = {};
  Index position = 0;

  FM_DEVICE Destination(const fm_append_args &args, Place source) {
    b = args.queries.starts ? sequence_of(args, source.row) : int(source.batch);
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
template <class T, int kWidth>
struct alignas(kWidth * sizeof(T)) Columns {
  T values[kWidth];
};

FM_DEVICE float table_entry(const fm_append_args &args, const fm_view &table, Index position,
                            int pair) {
  const Index offset = position * table.row_stride + pair * table.column_stride;
  if (args.table_is_f32) return static_cast<const float *>(table.data)[offset];
  return widen_half(static_cast<const unsigned short *>(table.data)[offset], args.table_is_bf16);
}

// Rounds to even, as the host does. No instruction makes all of these formats on every GPU.
FM_DEVICE unsigned encoded(const fm_append_format &format, float value) {
  const unsigned sign_bit = 1u << (8 * format.bytes - 1), is_negative = bits_of(value) >> 31;
  if (value != value) return format.bias ? sign_bit - 1 : 0;
  const float size = magnitude(value) < format.largest ? magnitude(value) : format.largest;
  // The last place of `rounder` is that of a subnormal, or of an integer.
  const unsigned bias_change = (127 - format.bias) << 23, dropped = 23 - format.mantissa_bits;
  const float rounder = format.bias ? float_of(bias_change + ((dropped + 1) << 23)) : 0x1p23f;
  unsigned code = bits_of(size + rounder) - bits_of(rounder);
  if (!format.bias) return is_negative ? 0 - code : code;
  if (bits_of(size) >= bias_change + (1u << 23)) {
    const unsigned bits = bits_of(size) - bias_change;
    code = (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  }
  return is_negative * sign_bit | code;
}

// One head of one new row of q, k or v.
template <int kWidth>
class HeadRow {
 public:
  FM_DEVICE HeadRow(const fm_append_args &args, const fm_append_part &part, int head, Place source,
                    Place target, Index position)
      : args_(args),
        part_(part),
        head_(head),
        source_(source),
        target_(target),
        position_(position) {}

  FM_DEVICE void copy(int task) const { store(copied_column(task), load(copied_column(task))); }

  // Gives visit(column, floats) each run of a task's columns. It reads them all first, so q may be
  // rotated in place.
  template <class Visit>
  FM_DEVICE void read(int task, Visit visit) const {
    const bool rotates = task < part_.rotations;
    const int pair = task * kWidth;
    const int low = !rotates ? copied_column(task)
                             : args_.rotary_start + (args_.is_interleaved ? 2 * pair : pair);
    const int high = low + (args_.is_interleaved ? kWidth : args_.rotary_pairs);
    Floats runs[2] = {floats_at(low), {}};
    if (rotates) {
      runs[1] = floats_at(high);
      rotate(pair, runs);
    }
    visit(low, runs[0]);
    if (rotates) visit(high, runs[1]);
  }

  FM_DEVICE void move(int task, float scale) const {
    read(task, [&](int column, const Floats &floats) {
      if (!part_.converts)
        return store_as<Element>(column, floats, [](float x) { return narrowed(x); });
      auto encode = [&](float value) { return encoded(args_.format, value / scale); };
      if (sizeof(Element) == 4 && args_.format.bytes == 2) {
        store_as<unsigned short>(column, floats, encode);
      } else {
        store_as<unsigned char>(column, floats, encode);
      }
    });
  }

  // A whole warp calls it.
  FM_DEVICE float scale_for_token() const {
    float peak = 0.0f;
    for (int task = lane_index(); task < part_.tasks_per_head; task += 32) {
      read(task, [&](int, const Floats &floats) {
#pragma unroll
        for (float value : floats.values) peak = max_ignoring_nan(peak, magnitude(value));
      });
    }
#pragma unroll
    for (int bit = 1; bit < 32; bit *= 2) peak = max_ignoring_nan(peak, from_lane_xor(peak, bit));
    return max_ignoring_nan(peak / args_.format.largest, 0x1p-126f);
  }

 private:
  struct Floats {
    float values[kWidth];
  };

  FM_DEVICE int copied_column(int task) const {
    const int column = (task - part_.rotations) * kWidth;
    return column < args_.rotary_start ? column : column + 2 * part_.rotations * kWidth;
  }

  FM_DEVICE Columns<Element, kWidth> load(int column) const {
    return *reinterpret_cast<const Columns<Element, kWidth> *>(
        source_.in<const Element>(part_.from, head_) + column * part_.from.column_stride);
  }

  template <class T>
  FM_DEVICE void store(int column, Columns<T, kWidth> columns) const {
    *reinterpret_cast<Columns<T, kWidth> *>(target_.in<T>(part_.to, head_) +
                                            column * part_.to.column_stride) = columns;
  }

  FM_DEVICE Floats floats_at(int column) const {
    const Columns<Element, kWidth> loaded = load(column);
    Floats floats;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) floats.values[i] = widened(loaded.values[i]);
    return floats;
  }

  template <class T, class Convert>
  FM_DEVICE void store_as(int column, const Floats &floats, Convert convert) const {
    Columns<T, kWidth> columns;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) columns.values[i] = T(convert(floats.values[i]));
    store(column, columns);
  }

  FM_DEVICE void rotate(int first_pair, Floats (&runs)[2]) const {
    auto turn = [&](int pair, float &first, float &second) {
      const float cos = table_entry(args_, args_.cos, position_, first_pair + pair);
      const float sin = table_entry(args_, args_.sin, position_, first_pair + pair);
      const float x = first, y = second;
      first = multiply_add(x, cos, -multiply_unfused(y, sin));
      second = multiply_add(y, cos, multiply_unfused(x, sin));
    };
    auto column = [&](int i) -> float & { return runs[i / kWidth].values[i % kWidth]; };
    if (args_.is_interleaved) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) turn(i, column(2 * i), column(2 * i + 1));
    } else {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) turn(i, column(i), column(kWidth + i));
    }
  }

  const fm_append_args &args_;
  const fm_append_part &part_;
  int head_;
  Place source_, target_;
  Index position_;
};

template <int kWidth>
FM_DEVICE void run_tasks(const fm_append_args &args, const fm_append_part &part, int thread,
                         Place source, Place target, const Destination &found) {
  const int head = thread / part.threads_per_head, first = thread % part.threads_per_head;
  if (head >= part.heads) return;
  const HeadRow<kWidth> row(args, part, head, source, target, found.position);
  if (!part.converts && first >= part.rotations) return row.copy(first);

  const fm_scales &scales = part.scales;
  float scale = 1.0f;
  if (scales.per_token) {
    scale = row.scale_for_token();
    const fm_view tokens = {const_cast<float *>(scales.data), scales.batch_stride,
                            scales.head_stride, scales.row_stride};
    if (first == 0) *target.in<float>(tokens, head) = scale;
  } else if (scales.data) {
    scale = scales.data[found.b * scales.batch_stride + head * scales.head_stride];
  }
  for (int task = first; task < part.tasks_per_head; task += part.threads_per_head) {
    row.move(task, scale);
  }
}

// A thread works on one new row.
FM_DEVICE void run(const fm_append_args &args) {
  const unsigned row = block_index() / args.blocks_per_row;
  int thread = block_index() % args.blocks_per_row * FM_APPEND_THREADS + thread_index();
  if (thread >= args.q.threads + args.k.threads + args.v.threads) return;
  const Place source = {row / args.new_rows, row % args.new_rows};
  const Destination found(args, source);
  const bool is_q = thread < args.q.threads, is_v = thread >= args.q.threads + args.k.threads;
  if (!(is_q ? found.is_valid : found.is_cached)) return;
  const fm_append_part &part = is_q ? args.q : is_v ? args.v : args.k;
  thread -= (is_q ? 0 : args.q.threads) + (is_v ? args.k.threads : 0);
  const Place target = is_q ? source : found.cache;
  if (args.width == 1) {
    run_tasks<1>(args, part, thread, source, target, found);
  } else {
    run_tasks<sizeof(Vector) / sizeof(Element)>(args, part, thread, source, target, found);
  }
}

}  // namespace fm::append

extern "C" __global__ void __launch_bounds__(FM_APPEND_THREADS)
    fm_append_rows(const __grid_constant__ fm_append_args args) {
  fm::wait_for_previous_kernel();
  fm::let_next_kernel_start();
  fm::append::run(args);
}

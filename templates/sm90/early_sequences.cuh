// Lets a block look for its work while the kernel before it on the stream still runs.
//
// In a short decode step that search takes as long as the attention. So the extents are read ahead
// of time, and the search uses that copy alone. Before anything comes of it, they are read again.
// The lengths are as a rule older than the kernel before, and if not, the search is repeated.
#pragma once
#include "templates/core/sequence.cuh"

namespace fm {

// A whole warp uses it, in place of wait_for_previous_kernel().
class EarlySequences {
 public:
  static constexpr bool kAreEarly = true;
  using Copy = Sequence[32];

  FM_DEVICE EarlySequences(const fm_problem &problem, Copy &copy) : problem_(problem), copy_(copy) {
    if (!is_copied()) {
      wait_for_previous_kernel();
      return;
    }
    copy_[lane_index()] = read_own();
    sync_warp();
  }

  FM_DEVICE Sequence at(const fm_problem &, int b) const {
    return is_copied() ? copy_[b] : Sequence(problem_, b);
  }

  // Waits for the kernel before. If the copy was out of date, it is so no longer.
  FM_DEVICE bool confirm() const {
    if (!is_copied()) return true;
    wait_for_previous_kernel();
    const Sequence now = read_own(), before = copy_[lane_index()];
    const bool differs = !is_same(now.rows(problem_), before.rows(problem_)) ||
                         !is_same(now.cols(problem_), before.cols(problem_));
    if (!FM_RARELY(any_lane(differs))) return true;
    sync_warp();
    copy_[lane_index()] = now;
    sync_warp();
    return false;
  }

 private:
  // Otherwise the search reads more than the copy holds. A mask without a plan reads no tensor.
  FM_DEVICE bool is_copied() const {
    return !FM_PLANNED && problem_.batch <= 32 && !problem_.shares_rows;
  }

  FM_DEVICE Sequence read_own() const {
    return Sequence(problem_, smaller(lane_index(), problem_.batch - 1));
  }

  static FM_DEVICE bool is_same(const Extent &a, const Extent &b) {
    return a.first == b.first && a.end == b.end && a.stop == b.stop &&
           a.row_offset == b.row_offset && a.global_length == b.global_length;
  }

  const fm_problem &problem_;
  Copy &copy_;
};

}  // namespace fm

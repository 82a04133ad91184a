// A counter in memory that nobody has cleared, so that no launch is spent on clearing it.
#pragma once
#include "templates/core/common.cuh"

namespace fm {

// A count is valid only under a 40-bit tag. Each user opens the counter before its first take(),
// and the last take() of all removes the tag.
class Counter {
 public:
  static constexpr unsigned kMost = 0xffffff;

  FM_DEVICE explicit Counter(void *word) : word_(static_cast<unsigned long long *>(word)) {}

  FM_DEVICE void open() const {
    unsigned long long seen = *static_cast<volatile unsigned long long *>(word_);
    if ((seen | kMost) != (kTag | kMost)) atomic_replace(word_, seen, kTag);
  }

  // Gives 0 to takes - 1, each once.
  FM_DEVICE unsigned take(unsigned takes) const {
    unsigned count = unsigned(atomic_add(word_, 1ull)) & kMost;
    if (count == takes - 1) *word_ = 0;
    return count;
  }

 private:
  static constexpr unsigned long long kTag = 0xffb7'7fd3'9e00'0000ull;  // a NaN in every dtype
  unsigned long long *word_;
};

}  // namespace fm

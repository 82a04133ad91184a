// Small things that every template uses.
#pragma once
#include "arguments.h"
#include "primitives.cuh"

namespace fm {

constexpr float kLog2E = 1.4426950408889634f;
constexpr float kLn2 = 0.6931471805599453f;

// An element of q, k, v or out, as it is stored.
#if FM_ELEMENT_BYTES == 4
using Element = float;
#else
using Element = unsigned short;
#endif

constexpr int kVectorElements = sizeof(Vector) / sizeof(Element);

template <class T>
FM_DEVICE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
FM_DEVICE T larger(T a, T b) {
  return a < b ? b : a;
}

// C++ has no empty arrays.
template <int kCount>
constexpr int kAtLeastOne = kCount > 0 ? kCount : 1;

// The mod's bindings, as a kernel argument.
struct Words {
  fm_word words[kAtLeastOne<variant::kWordCount>];
};

FM_DEVICE fm_scope make_scope(const fm_problem &problem, const Words &mod, int b, int h) {
  return {
      mod.words, problem.batch, problem.heads, problem.kv_heads, problem.q_len, problem.kv_len, b,
      h,         problem.scale};
}

FM_DEVICE int kv_tile_count(const fm_problem &problem) {
  return unsigned(problem.kv_len + config::kTileKv - 1) / config::kTileKv;
}

}  // namespace fm

// The scales of 8-bit tensors that hold for a whole row of scores, and so cost a tile nothing.
#pragma once
#include "templates/core/sequence.cuh"

namespace fm {

// 1 where the tensor has none, or has one for each token.
FM_DEVICE float head_scale(const fm_scales &scales, int b, int head) {
  if (!scales.data || (FM_TOKEN_SCALES && scales.per_token)) return 1.0f;
  return scales.data[b * scales.batch_stride + head * scales.head_stride];
}

// What turns a thread's products of stored q and k into scores.
struct DotScales {
#if FM_KV_STORED
  float heads[kRowHeads];  // the call's scale, times those of q's head and k's
  float tokens[2];         // of each row of q

  // The mod's hoisted values then have the heads' scales in them.
  FM_DEVICE Scope in(Scope scope) const {
    scope.scale = heads[0];
#if FM_PACK_GQA
    scope.second_scale = heads[1];
#endif
    return scope;
  }

  template <int kColumns>
  FM_DEVICE void scale_tokens(Fragment<kColumns> &dots) const {
    if (FM_TOKEN_SCALES && FM_Q_STORED && FM_Q_STORED != FM_STORED_F32) dots.scale_rows(tokens);
  }
#else
  FM_DEVICE const Scope &in(const Scope &scope) const { return scope; }

  template <int kColumns>
  FM_DEVICE void scale_tokens(Fragment<kColumns> &) const {}
#endif
};

}  // namespace fm

/* Which weights dropout keeps. Valid as CUDA C++, host C++ and C11.
 *
 * Each query and each key of a head has a pseudo-random odd word, and a pair's random number is the
 * product of the two, modulo 2^32. A pair so costs a multiply and a compare, and a word costs four
 * instructions, in any fragment layout and at any alignment. The high bits of such products are
 * jointly uniform unless two words of one side are in a ratio of small integers. */
#ifndef FM_TEMPLATES_MOD_DROPOUT_BITS_H
#define FM_TEMPLATES_MOD_DROPOUT_BITS_H

#include "templates/mod/basics.h"

/* Generates the words of a head's queries, or of its keys. */
typedef struct fm_dropout_side {
  unsigned start, mask;
} fm_dropout_side;

typedef struct fm_dropout_head {
  fm_dropout_side queries, keys;
} fm_dropout_head;

/* SplitMix64's bijection. */
FM_DEVICE unsigned long long fm_dropout_mix(unsigned long long x) {
  x += 0x9e3779b97f4a7c15ULL;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
  return x ^ x >> 31;
}

/* Fixed for a launch. The seed and the offset include their parts on the device. */
FM_DEVICE unsigned long long fm_dropout_stream(unsigned long long seed, unsigned long long offset) {
  return fm_dropout_mix(fm_dropout_mix(seed) ^ offset);
}

FM_DEVICE fm_dropout_head fm_dropout_head_of(unsigned long long stream, int b, int h) {
  const unsigned long long queries =
      fm_dropout_mix(stream ^ ((unsigned long long)(unsigned)b << 32 | (unsigned)h));
  const unsigned long long keys = fm_dropout_mix(queries);
  const fm_dropout_head head = {{(unsigned)queries, (unsigned)(queries >> 32)},
                                {(unsigned)keys, (unsigned)(keys >> 32)}};
  return head;
}

/* The same side, with position 0 moved to `position`. Done once for a tile, this leaves constant
 * positions in unrolled loops. */
FM_DEVICE fm_dropout_side fm_dropout_advance(fm_dropout_side side, int position) {
  side.start += (unsigned)position * 0x9e3779b9U;
  return side;
}

/* `position` is the q or kv that the mod sees. */
FM_DEVICE unsigned fm_dropout_word(fm_dropout_side side, int position) {
  const unsigned counter = fm_dropout_advance(side, position).start;
  const unsigned long long product = (unsigned long long)counter * (counter ^ side.mask);
  return ((unsigned)product ^ (unsigned)(product >> 32)) | 1U;
}

FM_DEVICE bool fm_dropout_keeps(unsigned query_word, unsigned key_word, unsigned threshold) {
  return query_word * key_word >= threshold;
}

/* For a probability from 0 to 1. */
FM_DEVICE unsigned fm_dropout_threshold(double probability) {
  return (unsigned)(probability * 4294967295.0);
}

/* Multiplies the weights that are kept. */
FM_DEVICE double fm_dropout_scale(double probability) {
  return probability < 1 ? 1 / (1 - probability) : 0;
}

#endif

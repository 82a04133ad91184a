/* Seeded values for q, k, v and declared tensors. */
#include "cli/data/seeded.h"

#include <math.h>

#include "cli/data/array.h"

/* SplitMix64. */
uint64_t random_skip(uint64_t state, uint64_t draws) { return state + draws * 0x9E3779B97F4A7C15U; }

uint64_t random_bits(uint64_t *state) {
  uint64_t bits = *state = random_skip(*state, 1);
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

int64_t random_between(uint64_t *state, int64_t least, int64_t most) {
  return least + (int64_t)(random_bits(state) % ((uint64_t)(most - least) + 1));
}

/* A sum of four uniform values: near enough to normal, and quick enough for gigabytes. */
static float random_normal(uint64_t *state) {
  uint64_t bits = random_bits(state);
  int sum = 0;
  for (int shift = 0; shift < 64; shift += 16) sum += (int)(bits >> shift & 0xFFFF);
  return (float)(sum - 2 * 0xFFFF) * (sqrtf(3) / 0xFFFF);
}

void fill_normal(uint64_t *state, float deviation, const fm_tensor *array) {
  enum { CHUNK = 1024 };
  float values[CHUNK];
  size_t count = array_count(array), width = fm_dtype_size(array->dtype);
  for (size_t done = 0; done < count; done += CHUNK) {
    size_t now = count - done < CHUNK ? count - done : CHUNK;
    for (size_t i = 0; i < now; i++) values[i] = deviation * random_normal(state);
    if (array->dtype != FM_I8) {
      fm_floats_narrow(values, now, array->dtype, (char *)array->data + done * width);
      continue;
    }
    for (size_t i = 0; i < now; i++) ((int8_t *)array->data)[done + i] = (int8_t)lrintf(values[i]);
  }
}

void declared_sizes(const fm_declaration *declared, const shape *problem, int64_t *sizes) {
  const int64_t named[] = {[-FM_DIM_ANY] = FM_DIM_ANY,       [-FM_DIM_B] = problem->batch,
                           [-FM_DIM_H] = problem->heads,     [-FM_DIM_H_KV] = problem->kv_heads,
                           [-FM_DIM_Q_LEN] = problem->q_len, [-FM_DIM_KV_LEN] = problem->kv_len};
  for (int i = 0; i < declared->rank; i++) {
    int64_t dim = declared->dims[i];
    sizes[i] = dim < 0 ? named[-dim] : dim;
  }
}

/* A `_` gets Q_LEN + KV_LEN, which any position or distance can index, and is halved while the
 * tensor would be unreasonably large. */
static void choose_free_sizes(const fm_declaration *declared, const shape *problem,
                              int64_t *sizes) {
  const double most_elements = 1 << 26;
  for (int64_t size = problem->q_len + problem->kv_len;; size /= 2) {
    double elements = 1;
    for (int i = 0; i < declared->rank; i++) {
      if (declared->dims[i] == FM_DIM_ANY) sizes[i] = size;
      elements *= (double)sizes[i];
    }
    if (elements <= most_elements || size <= 1) return;
  }
}

/* Along a sequence, bools look like padding flags and ints like the ids of about 8 documents. */
static void fill_sequences(uint64_t *state, const fm_tensor *array) {
  int64_t length = array->sizes[array->rank - 1], largest = dtype_largest(array->dtype);
  for (size_t index = 0, count = array_count(array); index < count;) {
    int64_t value = 0, next_change = 0;
    for (int64_t at = 0; at < length; at++) {
      if (at == next_change) {
        value += at > 0 && value < largest;
        next_change += 1 + (array->dtype == FM_BOOL ? random_between(state, length / 2, length - 1)
                                                    : random_between(state, 0, length / 4));
      }
      array_store(array, index++, (long double)value);
    }
  }
}

/* Elsewhere, bools are coin tosses and ints look like lengths. */
static void fill_lengths(uint64_t *state, int64_t longest, const fm_tensor *array) {
  int64_t largest = dtype_largest(array->dtype);
  if (array->dtype == FM_BOOL || longest > largest) longest = largest;
  for (size_t i = 0, count = array_count(array); i < count; i++) {
    array_store(array, i, (long double)random_between(state, longest / 2, longest));
  }
}

static bool runs_along_sequence(const fm_declaration *declared) {
  int64_t last = declared->dims[declared->rank - 1];
  return last == FM_DIM_Q_LEN || last == FM_DIM_KV_LEN;
}

const char *seeded_meaning(const fm_declaration *declared) {
  if (dtype_is_float(declared->dtype)) return "normal random numbers";
  if (declared->dtype == FM_BOOL) {
    return runs_along_sequence(declared) ? "padding flags" : "coin tosses";
  }
  return runs_along_sequence(declared)
             ? "document ids"
             : "lengths from KV_LEN / 2 to KV_LEN, which mean nothing as indices";
}

bool seeded_tensor(uint64_t *state, const fm_declaration *declared, const shape *problem,
                   fm_tensor *array) {
  int64_t sizes[FM_MAX_RANK];
  declared_sizes(declared, problem, sizes);
  choose_free_sizes(declared, problem, sizes);
  if (!array_create(declared->name, declared->dtype, declared->rank, sizes, array)) return false;
  if (dtype_is_float(declared->dtype)) {
    fill_normal(state, 1, array);
  } else if (runs_along_sequence(declared)) {
    fill_sequences(state, array);
  } else {
    fill_lengths(state, problem->kv_len, array);
  }
  return true;
}

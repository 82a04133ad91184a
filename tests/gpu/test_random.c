/* Seeded random mods, each on several random shapes, for every template and pass. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/gpu/rig/suite.h"
#include "tests/support/random_mod.h"

#define PICK(seed, array) (array)[random_mod_below(seed, sizeof(array) / sizeof *(array))]

enum { SHAPES_PER_MOD = 4 };

/* Masks are exact on every back end. Logits stay small and are smooth in `score`, so that rounding
 * cannot move a result, or a gradient, past its tolerance. */
static const random_rule grammar[] = {
    {'c', "2;3;7;16;37;64;130;n", NULL},
    {'i', "q;kv;(q - kv);(kv - q);(q + kv);(q + KV_LEN - Q_LEN);(kv + 9 * h);(q + 5 * b)",
     "@i + @i;@i - @c;@i * 3;@i // @c;abs(@i);min(@i, @i);max(@i, @c);@i ^ @i;@i >> 2;ids[@i]"},
    {'b',
     "q >= kv;q + KV_LEN - Q_LEN >= kv;abs(q - kv) < 3 * @c;kv - q < n;kv < limit[b];"
     "doc[q] == doc[kv];doc[q] >= doc[kv];~pads[b, kv];q // @c >= kv // @c;kv % 200 < 90 + 11 * h",
     "@b and @b;@b and @b;@b or @b;@b ^ @b;@b and @i % @c != 1;@b or @i % @c == 0;"
     "@b and keys[b, kv] > -1;@b if @i < @i else @b"},
    {'u', "0.5;-0.75;1.25;x;(1 - h / 16)", NULL},
    {'t',
     "keys[b, kv] / 2;table[h, kv - q] / 2;pairs[q, kv] / 2;(kv - q) / 512;abs(q - kv) / -256;"
     "@i % 11 / 8;sin(@i % 7);log1p(abs(q - kv)) / 4",
     "@t + @t;@t - @t;@t * @u;@t if @b else @t;max(@t, 0.3);sigmoid(@t)"},
    {'s', "score",
     "@s + @t;@s + @t;@t - @s;@s * @u;@s / 1.5;tanh(@s / 2) + score / 2;2 * sigmoid(@s);"
     "@s if @b else @s;@s * sigmoid(@t);@s + erf(score) / 2"},
    {'r', "@s", "@s;@s;@s;@s;@s if @b or kv % 2 == 0 else -inf"},
    {'k', "0.5;h / 4 - b;q % 3;table[h, q]", NULL},
};

static void add_entry(uint64_t *seed, const char *head, char letter, fm_text *text) {
  fm_text_format(text, "def %s: return ", head);
  random_mod_expand(seed, grammar, letter, letter == 'b' ? random_mod_below(seed, 3) : 3, text);
  fm_text_add(text, "\n");
}

static void write_mod(uint64_t *seed, fm_text *text) {
  fm_text_add(
      text,
      "n: int = 41\nx: float = 0.8\nids: i16[_]\ndoc: i32[KV_LEN]\nlimit: i64[B]\n"
      "pads: bool[B, KV_LEN]\nkeys: f32[B, KV_LEN]\ntable: bf16[H, _]\npairs: f16[_, KV_LEN]\n");
  if (random_mod_below(seed, 6)) add_entry(seed, "mask_mod(b, h, q, kv)", 'b', text);
  if (random_mod_below(seed, 6)) add_entry(seed, "score_mod(score, b, h, q, kv)", 'r', text);
  if (!random_mod_below(seed, 3)) add_entry(seed, "sink_mod(b, h, q)", 'k', text);
}

/* What a kernel is compiled for. */
static void choose_signature(uint64_t *seed, gpu_case *spec) {
  static const int aligned_dims[] = {16, 40, 64, 64, 96, 128, 128, 192, 256};
  static const int any_dims[] = {17, 31, 64, 100, 128, 200};
  bool portable = spec->arch || spec->backend;
  for (int i = 5; i < 7; i++)
    spec->sizes[i] = portable ? PICK(seed, any_dims) : PICK(seed, aligned_dims);
  if (random_mod_below(seed, 3)) spec->sizes[6] = spec->sizes[5];
  bool has_bf16 = !spec->arch || spec->arch >= 80;
  spec->dtype = has_bf16 && random_mod_below(seed, 2) ? FM_BF16 : FM_F16;
  if (portable && !random_mod_below(seed, 6)) spec->dtype = FM_F32;
  spec->math = random_mod_below(seed, 5) ? FM_MATH_FAST : FM_MATH_PRECISE;
  spec->dropout = random_mod_below(seed, 6) ? 0 : 0.125;
  spec->flags = random_mod_below(seed, 3) ? 0 : FM_CALL_QUERIES_AT_END;
  spec->learns = spec->backward && random_mod_below(seed, 2);
  spec->deterministic = spec->backward && !random_mod_below(seed, 4);
}

/* Often next to the edge of a tile. */
static int32_t choose_length(uint64_t *seed, int most) {
  int32_t length = 1 + random_mod_below(seed, most);
  return random_mod_below(seed, 3) ? length
                                   : (length + 63) / 64 * 64 + random_mod_below(seed, 3) - 1;
}

static void choose_shape(uint64_t *seed, gpu_case *spec) {
  static const char *const orders[] = {"0123", "0213", "2013"};
  int64_t *n = spec->sizes;
  n[0] = 1 + random_mod_below(seed, 3);
  n[2] = 1 + random_mod_below(seed, 2);
  n[1] = n[2] * (1 + random_mod_below(seed, 3));
  n[3] = choose_length(seed, random_mod_below(seed, 4) ? 300 : 8);
  n[4] = choose_length(seed, 500);
  spec->q_layout.order = spec->dout_layout.order = PICK(seed, orders);
  spec->kv_layout.order = PICK(seed, orders);
  spec->out_layout.order = PICK(seed, orders);
  spec->with_dlse = spec->backward && random_mod_below(seed, 2);
  if (!spec->flags) return;
  for (int b = 0; b < n[0]; b++) {
    spec->queries.lengths[b] = 1 + random_mod_below(seed, (int)n[3]);
    spec->keys.lengths[b] = 1 + random_mod_below(seed, (int)n[4]);
  }
  if (!spec->backward && random_mod_below(seed, 2))
    spec->page_size = 1 + random_mod_below(seed, 70);
}

static void describe_and_check(rig *ready, fm_kernel *kernel) {
  const int64_t *n = ready->spec.sizes;
  if (getenv("FLASHMOD_TEST_ONLY")) {
    printf("%s%s, shape %d,%d,%d,%d,%d\n", ready->spec.source, fm_kernel_get_info(kernel)->label,
           (int)n[0], (int)n[1], (int)n[2], (int)n[3], (int)n[4]);
    fflush(stdout);
  }
  rig_check(ready, kernel);
}

int main(void) {
  static const gpu_case templates[] = {
      {.name = "default"}, {.name = "portable", .backend = FM_BACKEND_PORTABLE},
      {.name = "default"}, {.name = "sm_80", .arch = 80},
      {.name = "default"}, {.name = "sm_75", .arch = 75},
      {.name = "default"}, {.name = "sm_70", .arch = 70}};
  enum { TEMPLATES = sizeof templates / sizeof *templates, MODS = 6 * TEMPLATES };
  static fm_text sources[MODS];
  gpu_case specs[MODS];
  uint64_t seed = (uint64_t)suite_number("FLASHMOD_TEST_SEED");
  for (int i = 0; i < MODS; i++) {
    write_mod(&seed, &sources[i]);
    int round = i / TEMPLATES;
    gpu_case *spec = &specs[i];
    *spec = templates[i % TEMPLATES];
    spec->source = fm_text_string(&sources[i]);
    spec->backward = round >= 4;
    spec->config = 1 + (round + i / 2) % 5;
    spec->check = describe_and_check;
    choose_signature(&seed, spec);
  }
  /* Every mod comes once before any comes again, so that no thread waits for another's compile. */
  for (int i = 0; i < MODS * SHAPES_PER_MOD; i++) {
    gpu_case spec = specs[i % MODS];
    choose_shape(&seed, &spec);
    suite_add(spec, "%s_%s_mod_%d_shape_%d", specs[i % MODS].name,
              spec.backward ? "backward" : "forward", i % MODS, i / MODS);
  }
  return suite_run("random");
}

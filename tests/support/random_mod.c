/* Expands a small grammar at random. */
#include "tests/support/random_mod.h"

#include <math.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

uint64_t random_mod_bits(uint64_t *seed) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (*seed ^ *seed >> 29) * 0xbf58476d1ce4e5b9U;
}

int random_mod_below(uint64_t *seed, int limit) {
  return (int)((random_mod_bits(seed) >> 33) % (uint64_t)limit);
}

static const random_rule rules[] = {
    {'c', "1;2;3;7;8;16;37;64;-1;-5;-16", NULL},
    {'e', "2147483647;-2147483648;4294967296;4611686018427387904;9223372036854775807;0;63", NULL},
    {'d', "@c;@c;n;m;H;(n + 1);(H // H_KV)", NULL},
    {'k', "17;H;min(n, 9);q % 4;len(ids) // 8;ids[b] % 6", NULL},
    {'i',
     "j;j;ids[j];HEAD_DIM;Q_OFFSET;len(big);flags.shape[1];q;q;q;kv;kv;kv;(kv - q);(q - "
     "kv);@c;@d;@e;b;h;Q_LEN;KV_LEN;big[b];ids[q];ids[kv]",
     "@i + @i;@i + @i;@i - @i;@i - @i;@i * @c;@i * @i;@i // @d;@i % @d;@i // (@i + m);"
     "@i % (@i + m);-@i;~@i;abs(@i);sign(@i);min(@i, @i);max(@i, @i);clamp(@i, @c, 40);"
     "@i & @i;@i | @i;@i ^ @i;@i & @c;@i << 3;@i >> 2;@i << @i;@i >> @i;@i if @b else @i;"
     "int(@f);int(@b);ids[@i];big[@i];chars[@i];bytes[@i];shorts[@i];"
     "bit_length(@i);[4, -9, n][@i + h];[1, 2, 3, 5, 8, -13, 21, 34, 1 << 40][@i + "
     "h];bucketize(@i, ids);"
     "searchsorted(reals, @f, right=True);bucketize(@f, shorts);bucketize(@i, flags[@i]);"
     "bucketize(@f, [-1, 0.5, 7]);sum(@i for j in range(m % 5, -3, -2));sum(@i * j for j in "
     "range(@k))"},
    {'f', "x;0.5;-3.25;0.0;1e30;inf;float(q);float(kv);float(kv - q);reals[q];reals[kv]",
     "@f + @f;@f - @f;@f * @f;@f / (@f + x);@f // (@f + x);@f % (@f + x);-@f;abs(@f);sign(@f);"
     "min(@f, @f);max(@f, @f);floor(@f);ceil(@f);round(@f);pow(@f, @f);exp(@f);exp2(@f);log(@f);"
     "log2(@f);log1p(@f);sqrt(@f);rsqrt(@f);tanh(@f);sigmoid(@f);sin(@f);cos(@f);erf(@f);"
     "float(@i);@i / @d;@f if @b else @f;reals[@i];halves[@i];brains[@i];"
     "atan(@f);atan2(@f, @f);softplus(@f);logaddexp(@f, @f);nan_to_num(@f);detach(@f);"
     "[inf, -0.0, 0.1, 3, 4, 5, 6, 7, -8][@i + h];sum(@f * reals[j] for j in range(@k))"},
    {'b',
     "flag;(q >= kv);(min(q, kv) == q);(n == max(kv, n));(q - kv < n);flags[b, kv];flags[h, "
     "q];flags[q // 8, kv // 8]",
     "@i < @i;@i <= @i;@i > @i;@i >= @i;@i == @i;@i != @i;@f < @f;@f >= @f;@f == @f;"
     "@b and @b;@b or @b;@b ^ @b;not @b;@b if @b else @b;flags[@i, @i];"
     "any(@i < j for j in range(@k));all(ids[j] <= @i for j in range(@k));"
     "any(@b for j in range(@k));[x > 3 for x in range(9)][@i + h]"},
    {'u', "0.5;-2.0;3.0;(1 + h / 4);(n % 3 + 1)", NULL},
    {'l', "kv;q;(kv - q);(q - kv + n % 5);abs(kv - q);-abs(q + 3 - kv);(3 * kv - b);(@i % 11)",
     NULL},
    {'t', "(@u * @l);(@l / 16);(@l * @u * @u);bias[h, q, kv];bias[b, 0, kv];bias[0, h, kv - q + 3]",
     "@t + @t;@t - @t;-@t;@t * @u;@t if @b else @t;log1p(abs(@t));bias[@i, @i, @i];2 ** @u;"
     "sum(@t * bias[h, q, j] / 8 for j in range(@k));atan2(@t, 3)"},
    {'s', "score",
     "@s + @t;@s + @t;@t - @s;@s - @t;@s + @s;@s * @u;@s / @u;-@s;@u * tanh(@s / 8);abs(@s);"
     "max(@s, @t);@s if @b else @s;sigmoid(@s);@s * tanh(@s);@s / (2 + abs(@t));"
     "softplus(@s);atan(@s);sum(@s / (j + 4) for j in range(H))"},
    {'r', "@s", "@s;@s;@s;@s if @b else -inf;where(@b, -inf, 30 * tanh(@s))"},
};

static const char *choose_form(uint64_t *seed, const char *forms) {
  int count = 1;
  for (const char *at = forms; *at; at++) count += *at == ';';
  for (int skip = random_mod_below(seed, count); skip > 0; forms++) skip -= *forms == ';';
  return forms;
}

void random_mod_expand(uint64_t *seed, const random_rule *grammar, char letter, int depth,
                       fm_text *text) {
  const random_rule *rule = grammar;
  while (rule->letter != letter) rule++;
  bool branch = rule->branches && depth > 0 && (depth > 2 || random_mod_below(seed, 4) > 0);
  fm_text_add(text, "(");
  const char *at = choose_form(seed, branch ? rule->branches : rule->leaves);
  for (; *at && *at != ';'; at++) {
    if (*at == '@') {
      random_mod_expand(seed, grammar, *++at, depth - 1, text);
    } else {
      fm_text_append(text, at, 1);
    }
  }
  fm_text_add(text, ")");
}

void random_mod_write(uint64_t *seed, fm_text *text) {
  fm_text_add(text,
              "n: int\nm: int\nx: float\nflag: bool\nids: i32[_]\nbig: i64[_]\nchars: i8[_]\n"
              "bytes: u8[_]\nshorts: i16[_]\nflags: bool[_, _]\nreals: f32[_]\nhalves: f16[_]\n"
              "brains: bf16[_]\nbias: f32[_, _, _]\nj = 3\n");
  fm_text_add(text, "def mask_mod(b, h, q, kv): return ");
  random_mod_expand(seed, rules, 'b', 3 + random_mod_below(seed, 2), text);
  fm_text_add(text, "\ndef score_mod(score, b, h, q, kv): return ");
  random_mod_expand(seed, rules, 'r', 3 + random_mod_below(seed, 2), text);
  fm_text_add(text, "\ndef sink_mod(b, h, q):\n  kv = 5\n  return ");
  random_mod_expand(seed, rules, 't', 1, text);
  fm_text_add(text, "\n");
}

static int64_t any_int(uint64_t *seed, int extreme_odds) {
  static const int64_t extremes[] = {INT64_MIN, INT64_MAX, INT64_MAX - 20, INT32_MIN,
                                     INT32_MAX, 1 << 30,   -(1 << 30),     INT64_C(1) << 62};
  if (random_mod_below(seed, extreme_odds) > 0) return random_mod_below(seed, 60) - 15;
  return extremes[random_mod_below(seed, COUNT(extremes))];
}

static float any_float(uint64_t *seed, int extreme_odds) {
  static const float extremes[] = {NAN, -NAN, INFINITY, -INFINITY, 0, -0.0F, 3e38F, 1e-40F};
  if (random_mod_below(seed, extreme_odds) > 0) return (float)any_int(seed, INT32_MAX) / 7;
  return extremes[random_mod_below(seed, COUNT(extremes))];
}

/* Values come in runs, so that some tiles see only one. Little-endian. */
static void fill(uint64_t *seed, const fm_declaration *declaration, char *bytes) {
  int dtype = declaration->dtype;
  size_t width = fm_dtype_size((fm_dtype)dtype);
  bool is_bias = declaration->rank == 3;
  int run = is_bias ? 1 : 1 + random_mod_below(seed, 12);
  fm_value value = {0};
  for (int i = 0; i < RANDOM_MOD_ELEMENTS; i++) {
    if (random_mod_below(seed, run) == 0) {
      value.i = any_int(seed, 8);
      if (dtype == FM_BOOL) value.i &= 2;
      if (dtype == FM_F32) value.f = any_float(seed, is_bias ? INT32_MAX : 8);
      if (dtype == FM_F16 || dtype == FM_BF16) value.i = random_mod_below(seed, 65536);
    }
    memcpy(bytes + (size_t)i * width, &value, width);
  }
}

void random_mod_bind(uint64_t *seed, const fm_declaration *declarations, random_mod_data *data,
                     fm_bound *bound) {
  for (int i = 0; i < RANDOM_MOD_DECLARATIONS; i++) {
    const fm_declaration *declaration = &declarations[i];
    bound[i] = (fm_bound){.value.i = (int32_t)any_int(seed, 5)};
    if (declaration->dtype == FM_BOOL) bound[i].value.i &= 1;
    if (declaration->dtype == FM_F32) bound[i].value.f = any_float(seed, 5);
    if (declaration->rank == 0) continue;
    fm_tensor *tensor = &data->tensors[i];
    *tensor = (fm_tensor){data->elements[i], declaration->dtype, declaration->rank, {0}, {0}};
    for (int axis = 0; axis < tensor->rank; axis++) {
      tensor->sizes[axis] = random_mod_below(seed, 20) == 0 ? 0 : 20 + random_mod_below(seed, 37);
      tensor->strides[axis] = random_mod_below(seed, 4);
    }
    fill(seed, declaration, tensor->data);
    bound[i].tensor = tensor;
  }
}

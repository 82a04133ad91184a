/* The contract between generated code and the templates. Valid as C11 and as CUDA C++.
 *
 * variant.cuh defines these in namespace fm::variant. `scope` is a const fm_scope &. Every function
 * is pure, and none faults for any q or kv in [0, 2^30 + 1024), since tiles overhang the lengths.
 *
 * Scores, split by what each value depends on. score_mod is score_factor() * score().
 *   struct Head, Row
 *   kColumnWords, kDiagonalWords    32-bit values that a template stages in shared memory
 *   Head  score_head(scope)
 *   float score_factor(scope, head)                           folded into the softmax's exponent
 *   Row   score_row(scope, head, int q)
 *   void  score_column(scope, head, int kv, unsigned *words)
 *   fm_place score_diagonal(scope, head, int distance, unsigned *words)     distance is kv - q
 *                            gives the read_place() of a first learned read that is staged here
 *   float score(scope, head, row, const unsigned *column, const unsigned *diagonal,
 *               float dot, fm_element element)                dot is Q.K, not yet scaled
 *
 * Reads of score() that cover a strided tile of a tensor, which a template may copy ahead.
 *   kTiledReads;  constexpr fm_tiled_read tiled_read(int read)
 *   void tiled_indices(int read, scope, head, int q, int kv, long long *indices)
 *
 * The mask, element by element.
 *   kHasMask;  struct MaskHead, MaskRow, MaskColumn
 *   MaskHead   mask_head(scope)
 *   MaskRow    mask_row(scope, head, int q)
 *   MaskColumn mask_column(scope, head, int kv)
 *   bool       mask(scope, head, row, column, int q, int kv)
 *
 * The mask, tile by tile. A summary bounds a value that depends on one index alone. A template
 * takes the least `low` and the greatest `high` over a tile's queries, or over its keys.
 *   Summary (int or long long);  kRowSummaries, kColumnSummaries
 *   void summarise_row(scope, head, int q, Summary *low, Summary *high)
 *   void summarise_column(scope, head, int kv, Summary *low, Summary *high)
 *   fm_verdict test_tile(scope, head, fm_box box, const Summary *row_low, const Summary *row_high,
 *                        const Summary *column_low, const Summary *column_high)
 *
 * A variant for a tolerance has a mask, if only True, and its summaries cover score_mod too.
 *   bool stays_below(scope, head, fm_box box, the four summaries, float reach, float limit)
 *                       whether score_mod is below `limit` in the box for any score within ±reach
 *
 * The rest.
 *   kHasSink;  float sink(scope, int q)
 *   kHasSoftmax    false where score() gives the weight itself, and score_factor() is 1
 *   kSigmoidWeights  the weight is instead 1 / (1 + 2^-score()); never in a backward variant
 *   kWordCount
 *
 * An ordered kernel's variant takes slots for q and kv, as order_arguments.h explains. These alone
 * take tokens, and keep their meaning in a backward kernel.
 *   kGlobalQueries, kGlobalKeys;  bool is_global_query(scope, int token), is_global_key(...)
 *
 * A backward kernel's variant has the axes swapped: q and q_len are the mod's kv and KV_LEN, and
 * the reverse, except that sink() still takes a query. Reads of learned tensors are numbered, and
 * score_mod's come first.
 *   kScoreParamGrads, kSinkParamGrads    how many such reads each entry point has
 *   float score(..., float *derivatives) dscore_factor() * derivatives[0] is d score_mod / d score,
 *                                        and derivatives[1 + r] is d score_mod / d read r
 *   float dscore_factor()
 *   kUnitDscore                          derivatives[0] is 1
 *   kBoundedGradients                    every derivative is finite where the dot product is
 *   float sink_derivative(int read, scope, int query)
 *   constexpr fm_read_kind read_kind(int read)
 *   constexpr bool has_own_entries(int read)         no two of a row's columns share an entry
 *   constexpr bool is_affine(int read)               it is one of the tiled reads
 *   kAdditiveReads                       kUnitDscore holds, no place depends on the dot product,
 *   float read_factor(int read)          and derivatives[1 + read] is always this
 *   fm_place read_place(int read, scope, float dot, int q, int kv, int distance)
 *                                        in a contiguous tensor; uses only what its level names
 *
 * A read in a loop is made once for each value of scope.term below term_count(). Its place varies
 * with that, and its derivative above is still to be multiplied by term_factor().
 *   kHasLoopGrads                        whether score_mod has such a read
 *   int   term_count(int read, scope, float dot, int q, int kv)
 *   float term_factor(int read, scope, float dot, int q, int kv)
 */
#ifndef FM_TEMPLATES_ABI_SCOPE_H
#define FM_TEMPLATES_ABI_SCOPE_H

/* A mod's bindings, in the order declared. A parameter takes one word. A tensor takes its address,
 * then its sizes, then its strides in elements. */
typedef union fm_word {
  long long i; /* an int or bool parameter, a size or a stride */
  float f;
  const void *address;
} fm_word;

/* Three quarters of the 4 KB of arguments that CUDA 12.0 takes. */
#define FM_MAX_WORDS 384

/* All that is fixed for one head of one sequence. */
typedef struct fm_scope {
  const fm_word *words;
  int batch, heads, kv_heads, q_len, kv_len;
  int b, h;
  float scale;
  int head_dim;
  int q_offset, kv_offset; /* the first positions of the sequence in this call */
  int term;                /* see term_count() */
} fm_scope;

/* kv is kv_base + kv_step, and kv - q is distance_base + distance_step. A thread's bases are fixed
 * for a tile, and its steps are small constants once loops are unrolled. */
typedef struct fm_element {
  int q;
  int kv_base, kv_step;
  int distance_base, distance_step;
  const void *const *tiled; /* optional: a copy of what each tiled read gives */
  int for_tanh;             /* with kSigmoidWeights: the weight is (1 + tanh(score())) / 2 */
} fm_element;

#define FM_MAX_TILED_READS 2

/* A read whose every index is affine in q and kv. Along one of the two, only the last index moves,
 * by one: those elements make a line. */
typedef struct fm_tiled_read {
  int first_word, rank, element_bytes;
  int lines_follow_q;
  int q_steps[5], kv_steps[5]; /* by axis: what the index gains when q, or kv, grows by one */
} fm_tiled_read;

/* A copy of one. Each line has 16 spare bytes, since it is copied in aligned vectors, and 16 more
 * say where the lines come from. */
#define FM_TILED_BYTES(read, rows, columns)                                                        \
  ((rows) * (columns) * (read).element_bytes + 16 * ((read).lines_follow_q ? (columns) : (rows)) + \
   16)

/* Inclusive, not empty, and inside the lengths. */
typedef struct fm_box {
  int q_first, q_last, kv_first, kv_last;
} fm_box;

/* What a read's place varies with: its gradient may be summed over everything else first. */
typedef enum fm_read_level {
  FM_READ_HEAD,
  FM_READ_ROW,
  FM_READ_COLUMN,
  FM_READ_DIAGONAL,
  FM_READ_ELEMENT
} fm_read_level;

typedef struct fm_read_kind {
  fm_read_level level;
  int tensor; /* among the learned ones, in the order declared */
  int in_loop;
} fm_read_kind;

typedef enum fm_verdict { FM_TILE_EMPTY, FM_TILE_FULL, FM_TILE_UNDECIDED } fm_verdict;

#endif

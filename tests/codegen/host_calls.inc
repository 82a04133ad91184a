// Calls a variant as a kernel does. Included after each one, inside that one's namespace.
namespace v = fm::variant;

static bool mask(const fm_scope *scope, int q, int kv) {
  const v::MaskHead head = v::mask_head(*scope);
  return v::mask(*scope, head, v::mask_row(*scope, head, q), v::mask_column(*scope, head, kv), q, kv);
}

static float score(const fm_scope *scope, float dot, int q, int kv) {
  const v::Head head = v::score_head(*scope);
  unsigned column[v::kColumnWords + 1], diagonal[v::kDiagonalWords + 1];
  v::score_column(*scope, head, kv, column);
  v::score_diagonal(*scope, head, kv - q, diagonal);
  const int kv_step = kv & 0x79, distance_step = kv_step - (q & 8);
  const fm_element element = {q, kv - kv_step, kv_step, kv - q - distance_step, distance_step, nullptr};
  return v::score_factor(*scope, head) *
         v::score(*scope, head, v::score_row(*scope, head, q), column, diagonal, dot, element);
}

static float sink(const fm_scope *scope, int q) { return v::sink(*scope, q); }

static void bound(decltype(v::summarise_row) *summarise, const fm_scope *scope, int count, int first,
                  int last, v::Summary *low, v::Summary *high) {
  for (int i = first; i <= last && count > 0; i++) {
    v::Summary own_low[8], own_high[8];
    summarise(*scope, v::mask_head(*scope), i, own_low, own_high);
    for (int k = 0; k < count; k++) {
      if (i == first || own_low[k] < low[k]) low[k] = own_low[k];
      if (i == first || own_high[k] > high[k]) high[k] = own_high[k];
    }
  }
}

static fm_verdict test_tile(const fm_scope *scope, fm_box box) {
  v::Summary row_low[8], row_high[8], column_low[8], column_high[8];
  bound(v::summarise_row, scope, v::kRowSummaries, box.q_first, box.q_last, row_low, row_high);
  bound(v::summarise_column, scope, v::kColumnSummaries, box.kv_first, box.kv_last, column_low,
        column_high);
  return v::test_tile(*scope, v::mask_head(*scope), box, row_low, row_high, column_low, column_high);
}

static const host_calls calls = {mask, score, sink, test_tile, may_keep};

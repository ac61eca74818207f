// One block of a group's rows: where they lie in each operand, and which keys they see.
#pragma once

#include "ops/attention/layout.h"

namespace gt::attention {

struct Range {
  Index first;
  Index count;

  [[nodiscard]] Index end() const { return first + count; }
};

// Rows of a block that fit one tile's width, and where their transposed matrices start.
struct Panel {
  Range rows;
  Index vectors;
  Index offset;
  Index stride;

  [[nodiscard]] Floats in(float* transposed) const { return {transposed + offset, stride}; }
};

// What a mask does to some scores.
enum class Sight : std::uint8_t { unchanged, changed, hidden };

class RowBlock {
 public:
  RowBlock(const Layout& layout, Arena& arena);

  void select(Index group, Index index);
  [[nodiscard]] Range all() const { return {0, count_}; }
  // Of each row, filled up to a whole vector with the last one's.
  [[nodiscard]] const int* positions() const { return positions_; }
  // Where the keys that these rows may see end.
  [[nodiscard]] Index end_of_keys(Range rows) const;

  // Each of these holds until the next is asked for.
  Rows rows_in(const Heads& operand, Range rows) { return rows_in(operand, rows, call_.dtype); }
  Rows logsumexps(Range rows) { return rows_in(call_.logsumexp, rows, DType::float32); }
  Rows keys_in(const Heads& operand, Range keys);
  Rows rows_in(Floats memory, Index count);
  [[nodiscard]] char* key_in(const Heads& operand, Index key) const;

  [[nodiscard]] Rows mask(Range rows, Range keys) const;
  // `levels` has a score for each row of the block that its weights are measured from, or a lower.
  [[nodiscard]] Sight sight(Range rows, Range keys, const float* levels) const;
  // Hidden scores may be left out only if they would have been finite: NaN passes through a mask.
  bool is_tame(const Heads& operand, Range rows);
  bool are_tame(Range keys);
  // Those past the last causal query. PyTorch multiplies some of them, and then hides the scores.
  bool are_unseen_keys_tame();

  template <class Body>
  void each_panel(const Body& body) const {
    const Index lanes = layout_.lanes;
    const Index vectors = ceil_div(count_, lanes);
    const Index panels = ceil_div(vectors, layout_.plan.width);
    for (Index index = 0, first = 0; index < panels; ++index) {
      const Index width = ceil_div(vectors - first / lanes, panels - index);
      body(Panel{{first, std::min(width * lanes, count_ - first)},
                 width,
                 first * call_.head_size,
                 width * lanes});
      first += width * lanes;
    }
  }

  // Calls body(panel, keys) for the parts of a block of scores that `causal` leaves. On the
  // diagonal, the last keys meet only the later half of a panel, unless a block must stay whole.
  template <class Body>
  void each_visible(Range keys, const Body& body) const {
    each_panel([&](const Panel& panel) {
      const Index half = panel.vectors / 2 * layout_.lanes;
      const Index end = std::min(keys.end(), end_of_keys(panel.rows));
      Index middle = half > 0 ? std::max(end_of_keys({panel.rows.first, half}), keys.first) : end;
      middle += (middle - keys.first) % 2;  // a pair of keys stays together
      if (end - middle < layout_.lanes || call_.reproducible || layout_.in_int16 != nullptr)
        middle = end;
      if (middle > keys.first) body(panel, Range{keys.first, middle - keys.first});
      if (middle == end) return;
      body(Panel{{panel.rows.first + half, panel.rows.count - half},
                 panel.vectors - panel.vectors / 2,
                 panel.offset + half,
                 panel.stride},
           Range{middle, end - middle});
    });
  }

  // Applies the mask and `causal` to transposed scores.
  void restrict(Floats scores, const Panel& panel, Range keys, Sight sight) const;
  // Writes what those two add to one row's scores. False if that is nothing.
  bool bias_of(Index row, Range keys, Sight sight, float* to) const;

 private:
  Rows rows_in(const Heads& operand, Range rows, DType dtype);
  void point(const Heads& operand, DType dtype, Range rows, char** to) const;
  [[nodiscard]] bool is_tame(const Rows& rows, double factor) const;

  const Layout& layout_;
  const Attention& call_;
  Index batch_ = 0, kv_head_ = 0, count_ = 0;
  int* positions_;
  int* heads_;
  char** mask_rows_;
  char** pointers_;
};

// The cache lines that the next block needs, which products prefetch while they work on this one.
class Lookahead {
 public:
  Lookahead(const Layout& layout, Arena& arena);

  void clear() { count_ = 0; }
  void add_keys(Index group, Range keys);
  // Of the start of a row block.
  void add_rows(const Heads& operand, Index group, Index index);
  // Spreads them over so many products of these rows and keys.
  Prefetcher start(Index products, Range rows, Range keys);

 private:
  void add(const Heads& operand, Index offset, Index rows);

  const Layout& layout_;
  Index room_;
  Index* lines_;
  Index count_ = 0;
};

}  // namespace gt::attention

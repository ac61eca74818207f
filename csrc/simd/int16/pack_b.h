// Packing columns of b as a panel of words, one vector of columns at a time.
//
// S is a tile's shape: see tile.h.
#pragma once

#include "simd/int16/lines.h"

namespace gt::simd {

// `make(group, words)` gives a vector for each word of a group. `to` is these columns' place in
// the panel's first row.
template <class S, class Make>
GT_INLINE void write_columns(std::uint32_t* to, Index groups, typename S::Family::Floats steps,
                             const Make& make) {
  using F = typename S::Family;
  typename F::Words own{};
  std::uint32_t* row = to + int16::kPanelHeadRows * S::kCols;
  for (Index group = 0; group < groups; ++group, row += S::kSide * S::kCols) {
    typename F::Words words[S::kSide];
    make(group, words);
    GT_UNROLL
    for (int word = 0; word < S::kSide; ++word) write(row + word * S::kCols, words[word]);
    if constexpr (S::kCrossed) add_own_products<F>(own, words);
  }
  write(to, steps);
  write(to + S::kCols, -own);
}

// From rows of float32 that lie `apart`, in whole groups.
template <class S>
GT_INLINE void write_columns(std::uint32_t* to, Index groups, typename S::Family::Floats steps,
                             typename S::Family::Floats factors, const float* from, Index apart) {
  using F = typename S::Family;
  write_columns<S>(to, groups, steps, [&](Index group, auto* words) __attribute__((always_inline)) {
    const float* const rows = from + 2 * group * S::kSide * apart;
    GT_UNROLL
    for (int word = 0; word < S::kSide; ++word) {
      words[word] = to_words<F>(F::load(rows + word * apart), factors,
                                F::load(rows + (S::kSide + word) * apart), factors);
    }
  });
}

// Contiguous columns, in whole groups.
template <class S, class T>
bool pack_along(const T* first, Index apart, Index groups, std::uint32_t* to) {
  using F = typename S::Family;
  const Measures<F> lines = measure_lines<F>(first, apart, S::kSide, groups);
  if (!lines.can_be_scaled()) return false;
  const auto steps = lines.steps();
  float factors[S::kSide];
  F::store(factors, inverse_or_zero(steps));
  write_columns<S>(to, groups, steps, [&](Index group, auto* words) __attribute__((always_inline)) {
    const T* column = first + 2 * group * S::kSide;
    GT_UNROLL
    for (int line = 0; line < S::kSide; ++line, column += apart) {
      opaque(column);
      words[line] = group_to_words<F>(column, factors[line]);
    }
    transpose(words);
  });
  return true;
}

// Any others. They are copied first, because distant rows would push each other out of the cache.
template <class S, class T>
bool pack_across(Matrix<const T> from, Index depth, Index cols, Index groups, std::uint32_t* to,
                 float* room) {
  using F = typename S::Family;
  const Index padded = 2 * groups * S::kSide;
  Measures<F> lines;
  if (from.col == 1 && cols == S::kSide && depth == padded) {
    lines = measure<F>(padded, [&](Index p) __attribute__((always_inline)) {
      const auto row = F::load(from.at(p, 0));
      F::store(room + p * S::kSide, row);
      return row;
    });
  } else {
    const Index kept = cols == S::kSide ? depth : 0;
    std::memset(room + kept * S::kSide, 0, (padded - kept) * S::kSide * sizeof(float));
    pack<F>(from, depth, cols, room, S::kSide);
    lines = measure<F>(padded, [&](Index p) __attribute__((always_inline)) {
      return F::load(room + p * S::kSide);
    });
  }
  if (!lines.can_be_scaled()) return false;
  const auto steps = lines.steps();
  write_columns<S>(to, groups, steps, inverse_or_zero(steps), room, S::kSide);
  return true;
}

template <class S, class T>
bool pack_int16_panel(const Block& block, Index depth, Index cols, void* panel, float* room) {
  const auto from = matrix_of<const T>(block);
  const Index groups = (depth + 2 * S::kSide - 1) / (2 * S::kSide);
  for (Index j = 0; j < cols; j += S::kSide) {
    auto* const to = static_cast<std::uint32_t*>(panel) + j;
    const Index count = lesser(S::kSide, cols - j);
    const bool is_along = from.row == 1 && count == S::kSide && depth % (2 * S::kSide) == 0;
    if (!(is_along ? pack_along<S>(from.at(0, j), from.col, groups, to)
                   : pack_across<S>(from.from(0, j), depth, count, groups, to, room))) {
      return false;
    }
  }
  return true;
}

}  // namespace gt::simd

// The tile for `quad`, which is for wide vectors. It reads b in place along k, as `dot` does. But a
// vector holds four lanes' worth of k from each of several rows of a, and the same four of a column
// of b are broadcast.
//
// So one tile takes all of 16 rows. It reads b once and at an even pace, which lets the arithmetic
// hide the wait for memory, and it has only four lanes to add up for each output. It is for inner
// products that take b as it is: widening it would cost more than that saves.
#pragma once

#include "simd/packing/groups.h"

namespace gt::simd {

constexpr int kQuad = 4;

// Adds the sums of the tile's first column to the strip's, and those of the others `apart` further.
template <class P, class V, int kVectors, int kCols>
GT_INLINE void keep_quads(const V (&sums)[kCols][kVectors], const Strip& strip, Index j,
                          Index apart) {
  using Sum = Acc<typename P::Output>;
  constexpr int kRows = kCount<V> / kQuad;  // in a vector
  Sum totals[kCols][kRows][kQuad];
  GT_UNROLL
  for (int v = 0; v < kCols; ++v) {
    V four[kQuad] = {};
    GT_UNROLL
    for (int i = 0; i < kVectors; ++i) four[i] = sums[v][i];
    write(totals[v], totals_in_groups(four));
  }
  const Index stride = strip.sums_stride;
  const PackedRow* const rows = strip.rows;
  const auto each = [&](const auto& keep) __attribute__((always_inline)) {
#pragma GCC unroll 1
    for (int v = 0; v < kCols; ++v) {
      Sum* kept = static_cast<Sum*>(strip.sums) + j + v * apart;
      GT_UNROLL
      for (int i = 0; i < kVectors * kRows; ++i, kept += stride) {
        opaque(kept);
        const Sum total = totals[v][i % kRows][i / kRows];
        keep(*kept, P::kShiftsB ? total + static_cast<Sum>(rows[i].offset) : total);
      }
    }
  };
  if (strip.first) return each([](Sum& kept, Sum total) { kept = total; });
  each([](Sum& kept, Sum total) { kept += total; });
}

// It always prefetches just ahead.
template <class P, int kVectors, int kCols>
void quad_tile(Strip& strip) {
  using F = typename P::Family;
  using Packed = typename P::Packed;
  using Factors = decltype(P::load(static_cast<const Packed*>(nullptr)));
  constexpr Index kLine = kCacheLine / sizeof(Packed);
  constexpr Index kVector = F::kBytes / sizeof(Packed);
  constexpr Index kSteps = Index{kQuad} * P::kSteps;
  const Index depth = strip.depth;
  const Index apart = (strip.cols + kCols - 1) / kCols;
  for (Index j = 0; j < apart; ++j) {
    const Packed* b[kCols];  // past the last column, the last one is computed again
    GT_UNROLL
    for (int v = 0; v < kCols; ++v) {
      b[v] = static_cast<const Packed*>(strip.b) +
             lesser(j + v * apart, strip.cols - 1) * strip.b_stride;
    }
    Vec<F, typename P::Output> sums[kCols][kVectors] = {};
    const auto* a = static_cast<const Packed*>(strip.a);
    const auto step = [&](const auto& quad_of) __attribute__((always_inline)) {
      Factors rows[kVectors];
      GT_UNROLL
      for (int i = 0; i < kVectors; ++i, a += kVector) rows[i] = P::load(a);
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) {
        const auto column = bits_as<Factors>(shifted<P>(F::broadcast_quad(quad_of(v))));
        GT_UNROLL
        for (int i = 0; i < kVectors; ++i) P::multiply_add(sums[v][i], rows[i], column);
      }
    };
    Index left = depth;
    for (; left >= kLine; left -= kLine) {
      GT_UNROLL
      for (int at = 0; at < kLine; at += kSteps) {
        step([&](int v) __attribute__((always_inline)) {
          if (v % kQuad * kSteps == at) prefetch_near(b[v], kCacheLine);
          return b[v] + at;
        });
      }
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) opaque(b[v] += kLine);
    }
    Index at = 0;
    for (; at + kSteps <= left; at += kSteps) step([&](int v) { return b[v] + at; });
    if (at < left) {
      Packed ends[kCols][kSteps];
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) {
#pragma GCC unroll 1
        for (int p = 0; p < kSteps; ++p) ends[v][p] = at + p < left ? b[v][at + p] : Packed{};
      }
      step([&](int v) { return ends[v]; });
    }
    keep_quads<P>(sums, strip, j, apart);
  }
}

}  // namespace gt::simd

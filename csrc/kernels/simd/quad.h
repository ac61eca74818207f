// The tile for `quad`, which is for float32 on wide vectors. It reads b in place along k, as `dot`
// does. But a vector holds four steps from each of several rows of a, and the same four of a column
// of b are broadcast.
//
// So one tile takes all of 16 rows. It reads b once and at an even pace, which lets the arithmetic
// hide the wait for memory, and it has only four lanes to add up for each output. A 16-bit b would
// cost more to widen than that saves.
#pragma once

#include "kernels/simd/pack.h"
#include "kernels/simd/prefetch.h"

namespace gt::simd {

constexpr int kQuad = 4;

template <class F>
void pack_quads(const Block& block, Index rows, Index depth, PackedRow* to) {
  const auto from = matrix_of<const float>(block);
  const Index whole = from.col == 1 ? depth / kQuad * kQuad : 0;
  for (Index i = 0; i < rows; ++i) {
    auto* target = static_cast<float*>(to[i].start);
    const float* const source = from.at(i, 0);
    const Index step = to[i].step;
    Index p = 0;
    for (; p < whole; p += kQuad, target += step)
      std::memcpy(target, source + p, kQuad * sizeof(float));
    for (; p < depth; target += step) {
      for (int at = 0; at < kQuad; ++at, ++p) target[at] = p < depth ? source[p * from.col] : 0;
    }
  }
}

// Adds the sums of the tile's first column to the strip's, and those of the others `apart` further.
template <class V, int kVectors, int kCols>
GT_INLINE void keep_quads(const V (&sums)[kCols][kVectors], const Strip& strip, Index j,
                          Index apart) {
  constexpr int kRows = kCount<V> / kQuad;  // in a vector
  float totals[kCols][kRows][kQuad];
  GT_UNROLL
  for (int v = 0; v < kCols; ++v) {
    V four[kQuad] = {};
    GT_UNROLL
    for (int i = 0; i < kVectors; ++i) four[i] = sums[v][i];
    write(totals[v], totals_in_groups(four));
  }
  const Index stride = strip.sums_stride;
  const auto each = [&](const auto& keep) __attribute__((always_inline)) {
#pragma GCC unroll 1
    for (int v = 0; v < kCols; ++v) {
      float* kept = static_cast<float*>(strip.sums) + j + v * apart;
      GT_UNROLL
      for (int i = 0; i < kVectors * kRows; ++i, kept += stride) {
        opaque(kept);
        keep(*kept, totals[v][i % kRows][i / kRows]);
      }
    }
  };
  if (strip.first) return each([](float& kept, float total) { kept = total; });
  each([](float& kept, float total) { kept += total; });
}

// It always prefetches just ahead.
template <class F, int kVectors, int kCols>
void quad_tile(Strip& strip) {
  using V = typename F::Floats;
  constexpr Index kLine = kCacheLine / sizeof(float);
  const Index depth = strip.depth;
  const Index apart = (strip.cols + kCols - 1) / kCols;
  for (Index j = 0; j < apart; ++j) {
    const float* b[kCols];  // past the last column, the last one is computed again
    GT_UNROLL
    for (int v = 0; v < kCols; ++v) {
      b[v] = static_cast<const float*>(strip.b) +
             lesser(j + v * apart, strip.cols - 1) * strip.b_stride;
    }
    V sums[kCols][kVectors] = {};
    const auto* a = static_cast<const float*>(strip.a);
    const auto step = [&](const auto& quad_of) __attribute__((always_inline)) {
      V rows[kVectors];
      GT_UNROLL
      for (int i = 0; i < kVectors; ++i, a += kCount<V>) rows[i] = F::load(a);
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) {
        const V column = F::broadcast_quad(quad_of(v));
        GT_UNROLL
        for (int i = 0; i < kVectors; ++i) F::multiply_add(sums[v][i], rows[i], column);
      }
    };
    Index left = depth;
    for (; left >= kLine; left -= kLine) {
      GT_UNROLL
      for (int at = 0; at < kLine; at += kQuad) {
        step([&](int v) __attribute__((always_inline)) {
          if (v % kQuad * kQuad == at) prefetch_near(b[v], kCacheLine);
          return b[v] + at;
        });
      }
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) opaque(b[v] += kLine);
    }
    for (Index at = 0; at < left; at += kQuad) {
      float ends[kCols][kQuad];
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) {
        for (int p = 0; p < kQuad; ++p) ends[v][p] = at + p < left ? b[v][at + p] : 0;
      }
      step([&](int v) { return ends[v]; });
    }
    keep_quads(sums, strip, j, apart);
  }
}

}  // namespace gt::simd

// The tile of dot products, for `dot`: each step multiplies one vector along k from each row of a
// by one from each of a few columns of b, which it converts as it reads them. Lanes are added at
// the end.
#pragma once

#include "simd/vectors/prefetch.h"
#include "simd/vectors/shuffle.h"

namespace gt::simd {

// Vectors along k between two turns of the prefetcher.
constexpr Index kDotRun = 4;

// Moves the ragged end of each packed row to the last lanes of its vector, after zeros.
template <class F, class Packed>
void move_ends(Index rows, Index depth, const PackedRow* of) {
  constexpr Index kStep = F::kBytes / sizeof(Packed);
  const Index left = depth % kStep;
  for (Index i = 0; left > 0 && i < rows; ++i) {
    Packed* const end = static_cast<Packed*>(of[i].start) + depth / kStep * of[i].step;
    std::memmove(end + kStep - left, end, left * sizeof *end);
    std::memset(end, 0, (kStep - left) * sizeof *end);
  }
}

// Packs rows of a so that their lanes match those of a b of type B, as the tile loads them.
template <class P, class A, class B>
void pack_for_dot(const Block& from, Index rows, Index depth, PackedRow* to) {
  using F = typename P::Family;
  using Packed = typename P::Packed;
  constexpr Index kStep = F::kBytes / sizeof(Packed);
  P::template pack_a<A, kStep>(from, rows, depth, to);
  if constexpr (P::kSteps == 1 && kLoadsTwo<F, B>) {  // as `load_of_two` leaves whole runs
    const Index vectors = depth / (kDotRun * kStep) * kDotRun;
    for (Index i = 0; i < rows; ++i) {
      auto* const start = static_cast<Packed*>(to[i].start);
      const Index step = to[i].step;
      for (Packed* at = start; at < start + vectors * step; at += 2 * step) {
        auto low = F::load(at);
        auto high = F::load(at + step);
        F::shuffle_two(low, high);
        F::store(at, low);
        F::store(at + step, high);
      }
    }
  }
  move_ends<F, Packed>(rows, depth, to);
}

// Zeroes all but the last `bytes` of a vector.
template <class V>
GT_INLINE V keep_last(V value, Index bytes) {
  using Bytes = typename VectorOf<std::int8_t, sizeof(V)>::Type;
  Bytes place{};
  for (int i = 0; i < kCount<Bytes>; ++i) place[i] = static_cast<std::int8_t>(i);
  return bits_as<V>(bits_as<Bytes>(value) & (place >= static_cast<std::int8_t>(sizeof(V) - bytes)));
}

// T is the type of b. Needs a depth of at least one vector: a ragged end is read as a whole vector
// that overlaps the one before, with the repeated lanes zeroed.
template <class P, class T, int kRows, int kCols>
void dot_tile(Strip& strip) {
  using F = typename P::Family;
  using Packed = typename P::Packed;
  using Sum = Acc<typename P::Output>;
  using Sums = Vec<F, Sum>;
  constexpr Index kStep = F::kBytes / sizeof(Packed);
  constexpr int kTogether = kGroup<Sums>;
  const Index depth = strip.depth;
  Prefetcher prefetcher = copy_of(strip.prefetcher);
  // A tile's columns lie far apart, so that each is a long stream in memory.
  const Index apart = (strip.cols + kCols - 1) / kCols;
  const bool near = strip.near;
  for (Index j = 0; j < apart; ++j) {
    const T* b[kCols];  // past the last column, the last one is computed again
    GT_UNROLL
    for (int v = 0; v < kCols; ++v) {
      b[v] =
          static_cast<const T*>(strip.b) + lesser(j + v * apart, strip.cols - 1) * strip.b_stride;
    }
    Sums sums[round_up(Index{kRows} * kCols, kTogether)] = {};
    const auto* a = static_cast<const Packed*>(strip.a);
    const auto step = [&](const auto& column_of) __attribute__((always_inline)) {
      decltype(P::load(a)) column[kCols];
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) column[v] = column_of(b[v]);
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const auto row = P::load(a + i * kStep);
        GT_UNROLL
        for (int v = 0; v < kCols; ++v) P::multiply_add(sums[i * kCols + v], row, column[v]);
      }
      a += kRows * kStep;
    };
    Index p = 0;
    for (; p + kDotRun * kStep <= depth; p += kDotRun * kStep) {
      if (near) {
        GT_UNROLL
        for (int v = 0; v < kCols; ++v) prefetch_near(b[v] + p, kDotRun * kStep * sizeof(T));
      } else {
        take_turn(prefetcher);
      }
      GT_UNROLL
      for (int run = 0; run < kDotRun; ++run) {
        if constexpr (P::kSteps == 1 && kLoadsTwo<F, T>) {
          const auto constant = F::constant_for_two();
          step([&](const T* of) {
            return F::load_of_two(of + p + (run - run % 2) * kStep, run % 2 == 1, constant);
          });
        } else {
          step([&](const T* of) { return P::along_k(of + p + run * kStep); });
        }
      }
    }
    for (; p + kStep <= depth; p += kStep) step([&](const T* of) { return P::along_k(of + p); });
    if (p < depth) {
      const Index fresh = (depth - p) * Index{sizeof(Packed)};
      step([&](const T* of) { return keep_last(P::along_k(of + depth - kStep), fresh); });
    }

    Sum total[sizeof sums / sizeof sums[0]];
    GT_UNROLL
    for (int i = 0; i < kRows * kCols; i += kTogether) {
      const Sums group = totals(sums + i);
      std::memcpy(total + i, &group, kTogether * sizeof total[0]);
    }
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      Sum* const kept = static_cast<Sum*>(strip.sums) + i * strip.sums_stride + j;
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) {
        if constexpr (P::kShiftsB) total[i * kCols + v] += strip.rows[i].offset;
        kept[v * apart] = total[i * kCols + v] + (strip.first ? 0 : kept[v * apart]);
      }
    }
  }
  strip.prefetcher.line = prefetcher.line;
}

}  // namespace gt::simd

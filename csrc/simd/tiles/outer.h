// The tile of outer products, for `stream` and `packed`: each step broadcasts a value from each row
// of a, and multiplies it by a few vectors from one row of b.
//
// It is a template on an inner product P: see products.h.
#pragma once

#include <algorithm>

#include "simd/tiles/output.h"
#include "simd/vectors/prefetch.h"

namespace gt::simd {

// Instructions along k between two turns of the prefetcher.
template <class F, class T>
constexpr Index kOuterRun = kLanes<F, T> > 8 ? kLanes<F, T> : 8;

// The rows of the largest tile whose sums, one row of b and kSpare more vectors fit in registers.
template <class F, int kWidth, int kSpare = 1>
constexpr int kTallest = std::min((F::kRegisters - kSpare - kWidth) / kWidth, 8);

// One that is a single vector wide needs more rows to keep the multipliers busy.
constexpr int kTallestThin = 16;

// A tile's sums, and what is done with them after the loop along k.
template <class F, class Sum, int kRows, int kVectors>
struct Sums {
  using V = Vec<F, Sum>;
  V of[kRows][kVectors];

  GT_INLINE Sums() { clear(); }

  // One at a time. Zeroed as a whole, they would be kept on the stack, and not in registers.
  GT_INLINE void clear() {
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) of[i][v] = V{};
    }
  }

  GT_INLINE void add(const Sum* row, Index stride) {
    GT_UNROLL
    for (int i = 0; i < kRows; ++i, row += stride) {
      opaque(row);
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) of[i][v] += F::load(row + v * kCount<V>);
    }
  }

  template <class T>
  GT_INLINE void add(Sum factor, const T* row, Index stride) {
    GT_UNROLL
    for (int i = 0; i < kRows; ++i, row += stride) {
      opaque(row);
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v)
        of[i][v] = fused<F>(factor, F::load(row + v * kCount<V>), of[i][v]);
    }
  }

  GT_INLINE void scale(Sum factor) {
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) of[i][v] *= factor;
    }
  }

  template <class T>
  GT_INLINE void store(T* row, Index stride) const {
    GT_UNROLL
    for (int i = 0; i < kRows; ++i, row += stride) {
      opaque(row);
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) F::store(row + v * kCount<V>, of[i][v]);
    }
  }

  // Has `chain(of, steps)` sum each segment of the depth from zero. This ends with the total of the
  // panel that starts at column j, through this block and those before. If nested lambdas captured
  // the sums instead, those would be kept on the stack.
  template <class Chain>
  GT_INLINE void in_segments(const Strip& strip, Index j, Index depth, const Chain& chain) {
    for (Index done = 0;;) {
      const Index steps = lesser(depth - done, strip.segment);
      const bool first = strip.first && done == 0;
      done += steps;
      chain(of, steps);
      if (!first) add(static_cast<Sum*>(strip.sums) + j, strip.sums_stride);
      if (std::is_integral_v<Sum> || done == depth) return;
      store(static_cast<Sum*>(strip.sums) + j, strip.sums_stride);
      clear();
    }
  }

  // Asks for the lines that `deliver` will write, so that the loop along k hides the wait for them.
  template <class T>
  GT_INLINE static void prefetch_target(const Strip& strip, Index j) {
    if (!strip.fused) return;
    const T* row = static_cast<const T*>(strip.target.d.data) + j;
    GT_UNROLL
    for (int i = 0; i < kRows; ++i, row += strip.target.d.row) {
      opaque(row);
      prefetch_near(row, kVectors * kCount<V> * sizeof(T), 0);
    }
  }

  // Keeps the panel that starts at column j for the next block, or writes it to the target.
  template <class P>
  GT_INLINE void deliver(const Strip& strip, Index j) {
    using T = typename P::Output;
    if constexpr (P::kShiftsB) {
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        GT_UNROLL
        for (int v = 0; v < kVectors; ++v) of[i][v] += strip.rows[i].offset;
      }
    }
    if (!strip.fused || j + kVectors * kCount<V> > strip.cols) {
      return store(static_cast<Sum*>(strip.sums) + j, strip.sums_stride);
    }
    const Target& to = strip.target;
    if constexpr (std::is_floating_point_v<Sum>) {
      if (to.alpha != 1) scale(static_cast<Sum>(to.alpha));
      if (to.c.data != nullptr) {
        add(static_cast<Sum>(to.beta), static_cast<const T*>(to.c.data) + j, to.c.row);
      }
    }
    store(static_cast<T*>(to.d.data) + j, to.d.row);
  }
};

template <class P, int kRows, int kVectors, bool kAInPlace, bool kBInPlace>
void outer_tile(Strip& strip) {
  static_assert(P::kSteps == 1 || !kBInPlace, "only packing groups the rows of b");
  using F = typename P::Family;
  using T = typename P::Output;
  using A = typename P::Packed;
  using B = std::conditional_t<kBInPlace, T, A>;
  using Sum = Acc<T>;
  constexpr Index kPanel = kVectors * kLanes<F, T>;
  constexpr Index kVector = kLanes<F, T> * P::kSteps;  // elements of b
  constexpr Index kRun = kOuterRun<F, T>;
  static_assert(kRun % F::kUnroll == 0);
  constexpr Index kGrain = kRun * P::kSteps;
  constexpr int kInTwos = kBInPlace && kLoadsTwo<F, B> ? kVectors / 2 * 2 : 0;
  const Index a_stride = kAInPlace ? strip.a_stride : kGrain;
  const Index b_stride = kBInPlace ? strip.b_stride : kVectors * kVector;
  const auto* panel = static_cast<const B*>(strip.b);
  const auto depth = [&]() __attribute__((always_inline)) {  // in instructions
    return (strip.depth + P::kSteps - 1) / P::kSteps;
  };
  Prefetcher prefetcher = copy_of(strip.prefetcher);
  for (Index j = 0; j < strip.cols; j += kPanel, panel += strip.b_panel) {
    Sums<F, Sum, kRows, kVectors> sums;
    const auto* a = static_cast<const A*>(strip.a);
    const B* b = panel;
    sums.template prefetch_target<T>(strip, j);
    const auto step = [&](auto& of) __attribute__((always_inline)) {
      if constexpr (kBInPlace) prefetch_near(b, kPanel * sizeof(B));
      decltype(P::load(b)) row[kVectors];
      if constexpr (kInTwos > 0) {
        const auto constant = F::constant_for_two();
        GT_UNROLL
        for (int v = 0; v < kInTwos; ++v) {
          row[v] = F::load_of_two(b + kVector * (v - v % 2), v % 2 == 1, constant);
        }
      }
      GT_UNROLL
      for (int v = kInTwos; v < kVectors; ++v) row[v] = P::load(b + v * kVector);
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if constexpr (kVectors == 1 && F::kBroadcastsFromMemory) {
          F::multiply_add_from(of[i][0], a + i * a_stride, row[0]);
        } else {
          const auto value = P::broadcast(a + i * a_stride);
          GT_UNROLL
          for (int v = 0; v < kVectors; ++v) P::multiply_add(of[i][v], value, row[v]);
        }
      }
      a += P::kSteps;
      b += b_stride;
      if constexpr (kBInPlace) opaque(b);
    };
    sums.in_segments(strip, j, depth(), [&](auto& of, Index left) __attribute__((always_inline)) {
      for (; left >= kRun; left -= kRun) {
        take_turn(prefetcher);
#pragma GCC unroll 1
        for (int taken = 0; taken < kRun; taken += F::kUnroll) {
          GT_UNROLL
          for (int p = 0; p < F::kUnroll; ++p) step(of);
        }
        if constexpr (!kAInPlace) a += (kRows - 1) * kGrain;
      }
      for (; left > 0; --left) step(of);
      if constexpr (kInTwos > 0) {
        GT_UNROLL
        for (int i = 0; i < kRows; ++i) {
          GT_UNROLL
          for (int v = 0; v < kInTwos; v += 2) F::unshuffle_two(of[i][v], of[i][v + 1]);
        }
      }
    });
    sums.template deliver<P>(strip, j);
  }
  strip.prefetcher.line = prefetcher.line;
}

}  // namespace gt::simd

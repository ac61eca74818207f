// The tile for `transposed`. It reads b in place along k, as `dot` does, but turns each piece round
// in registers, so that a lane holds one column. Every sum is then a single chain, as in a tile of
// outer products, and does not depend on the size of a vector.
#pragma once

#include "simd/tiles/outer.h"
#include "simd/tiles/products.h"

namespace gt::simd {

// Half a vector's worth of each column is transposed at a time, as 32-bit words where that is
// cheaper.
template <class T>
constexpr bool kTurnsWords = std::is_same_v<T, float> || std::is_same_v<T, BFloat16>;
template <class F, class T>
constexpr Index kTransposedSteps = kTurnsWords<T> ? F::kBytes / 2 / sizeof(T) : kLanes<F, T>;

// Calls body(of, p, row) for kTransposedSteps rows of a vector of columns that lie `stride` apart.
template <class F, class T, class Tile, class Body>
GT_INLINE void each_transposed_row(const T* b, Index stride, Tile& of, const Body& body) {
  using V = Vec<F, T>;
  constexpr int kRows = kTurnsWords<T> ? kCount<V> / 2 : kCount<V>;
  V rows[kRows];
  GT_UNROLL
  for (int v = 0; v < kRows; ++v, b += stride) {
    opaque(b);
    if constexpr (kTurnsWords<T>) {
      rows[v] = F::load_halves(b, b + kRows * stride);
    } else {
      rows[v] = F::load(b);
    }
  }
  transpose<V, kRows / 2, kRows>(rows);
  GT_UNROLL
  for (int p = 0; p < kRows; ++p) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      const auto pairs = bits_as<typename F::Words>(rows[p]);
      body(of, 2 * p, bits_as<V>(pairs << 16U));
      body(of, 2 * p + 1, bits_as<V>(pairs & 0xffff0000U));
    } else {
      body(of, p, rows[p]);
    }
  }
}

template <class F, class T, int kRows>
void transposed_tile(Strip& strip) {
  using V = Vec<F, T>;
  using Sum = Acc<T>;
  constexpr Index kGrain = kOuterRun<F, T>;
  const Index stride = strip.b_stride;
  Prefetcher prefetcher = copy_of(strip.prefetcher);
  for (Index j = 0; j < strip.cols; j += kCount<V>) {
    Sums<F, Sum, kRows, 1> sums;
    const auto* a = static_cast<const Sum*>(strip.a);
    const T* b = static_cast<const T*>(strip.b) + j * stride;
    const auto step = [&](auto& of, Index p, V row) __attribute__((always_inline)) {
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if constexpr (F::kBroadcastsFromMemory && std::is_same_v<Sum, float>) {
          F::multiply_add_from(of[i][0], a + i * kGrain + p, row);
        } else {
          F::multiply_add(of[i][0], a[i * kGrain + p] - V{}, row);
        }
      }
    };
    sums.in_segments(strip, j, strip.depth,
                     [&](auto& of, Index left) __attribute__((always_inline)) {
                       for (; left >= kGrain; left -= kGrain, a += (kRows - 1) * kGrain) {
                         take_turn(prefetcher);
#pragma GCC unroll 1
                         for (Index done = 0; done < kGrain; done += kTransposedSteps<F, T>) {
                           each_transposed_row<F>(b, stride, of, step);
                           a += kTransposedSteps<F, T>;
                           b += kTransposedSteps<F, T>;
                         }
                       }
                       for (Index p = 0; p < left; ++p) {
                         T gathered[kCount<V>];
                         for (int v = 0; v < kCount<V>; ++v) gathered[v] = b[v * stride + p];
                         step(of, p, F::load(gathered));
                       }
                     });
    sums.template deliver<Widening<F, T>>(strip, j);
  }
  strip.prefetcher.line = prefetcher.line;
}

}  // namespace gt::simd

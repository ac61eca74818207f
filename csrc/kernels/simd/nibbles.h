// int4 weights (see Nibbles): packing them as floats, and a tile that reads them in place.
// T is the type of their scales.
#pragma once

#include "kernels/simd/prefetch.h"
#include "kernels/simd/shuffle.h"

namespace gt::simd {

// Steps of k that a packed row of a has in one piece. No group is shorter.
constexpr Index kNibbleGrain = 32;
// A thread reads only one stream of them, and so prefetches further ahead than in several.
constexpr Index kNibblesAhead = 1536;

// Of a vector of columns from j, in the group that has row p.
template <class F, class T>
struct Scales {
  typename F::Floats scale, zero;

  GT_INLINE Scales(const Nibbles& b, Index p, Index j) {
    const Index group = (b.row + p) >> __builtin_ctz(b.group);
    const T* const both = static_cast<const T*>(b.scales) + 2 * (group * b.n + b.col + j);
    // Those of a later block. Each group's lie far from the last's, so the processor would not
    // look.
    prefetch_near(both, 2 * kLanes<F, T> * sizeof(T), 4 * Index{b.block} * Index{sizeof(T)});
    const auto low = F::load(both);
    const auto high = F::load(both + kLanes<F, T>);
    scale = every_other<0>(low, high);
    zero = every_other<1>(low, high);
  }
};

// Where the group that has row p ends, or the block if that ends first.
GT_INLINE Index end_of_group(const Nibbles& b, Index p, Index depth) {
  return lesser(((b.row + p) | (b.group - 1)) + 1 - b.row, depth);
}

// Calls body(p, weights) for each row of the vector of columns from j.
template <class F, class T, class Body>
GT_INLINE void each_row(const Nibbles b, Index depth, Index j, const Body& body) {
  using Ints = typename F::Ints;
  const Index within = (b.col + j) & (b.block - 1);
  const Index first = b.col + j - within;
  const Index step = lesser(b.block, b.n - first) / 2;
  const auto* bytes = static_cast<const std::uint8_t*>(b.data) + first * (b.k / 2) + b.row * step;
  const auto run = [&](const auto& nibbles_at) __attribute__((always_inline)) {
    for (Index p = 0; p < depth;) {
      const Scales<F, T> of(b, p, j);
      for (const Index end = end_of_group(b, p, depth); p < end;) {
        prefetch_near(bytes, 2 * kCacheLine, kNibblesAhead);
#pragma GCC unroll 4
        for (int turn = 0; turn < 4; ++turn, ++p, bytes += step) {
          auto weights = of.zero;
          F::multiply_add(weights, F::template low_nibbles<8>(nibbles_at(bytes)), of.scale);
          body(p, weights);
        }
      }
    }
  };
  if (b.halves && 2 * step == b.block) {
    bytes += within & (step - 1);
    if (within < step) return run([](const std::uint8_t* at) { return F::load_ints(at); });
    return run([](const std::uint8_t* at) { return F::load_ints(at) >> 4; });
  }
  bytes += within / 2;
  Ints lane{};
  for (int i = 0; i < kCount<Ints>; ++i) lane[i] = i;
  run([&](const std::uint8_t* at) {
    std::int32_t words[2] = {};
    std::memcpy(words, at, kCount<Ints> / 2);
    return (lane < 8 ? Ints{} + words[0] : Ints{} + words[1]) >> (lane & 7) * 4;
  });
}

template <class F, class T>
void pack_nibble_columns(const Nibbles& b, Index depth, Index j, float* to, Index stride) {
  each_row<F, T>(b, depth, j, [=](Index p, auto weights) { F::store(to + p * stride, weights); });
}

// As `pack_panels` does. The columns are whole vectors.
template <class F, class T, int kVectors>
void pack_nibbles(const Block& block, Index depth, Index cols, void* panels) {
  constexpr Index kPanel = kVectors * kLanes<F, T>;
  for (Index first = 0; first < cols; first += kPanel) {
    float* const to = static_cast<float*>(panels) + first * depth;
    if (cols - first < kPanel) std::memset(to, 0, depth * kPanel * sizeof(float));
    for (Index j = 0; j < lesser(kPanel, cols - first); j += kLanes<F, T>) {
      pack_nibble_columns<F, T>(*static_cast<const Nibbles*>(block.data), depth, first + j, to + j,
                                kPanel);
    }
  }
}

// One row of a, times a vector of columns in any layout.
template <class F, class T>
void nibble_dot(const Strip& strip, Index rows, Index i, Index j) {
  float* const kept = static_cast<float*>(strip.sums) + i * strip.sums_stride + j;
  const float* const a = static_cast<const float*>(strip.a) + i * kNibbleGrain;
  typename F::Floats sums[2] = {};  // they take turns
  each_row<F, T>(*static_cast<const Nibbles*>(strip.b), strip.depth, j, [&](Index p, auto weights) {
    const float value = a[(p & -kNibbleGrain) * rows + (p & (kNibbleGrain - 1))];
    const auto sum = sums[0] + value * weights;
    sums[0] = sums[1];
    sums[1] = sum;
  });
  F::store(kept, F::load(kept) + sums[0] + sums[1]);
}

// One group of a whole block in halves, which is four vectors wide. Nothing is done for each weight
// but to convert and multiply it. A byte is 16 * high + low, so the sums of the high halves follow
// from those of the bytes and of the low halves. Scales and zeros are applied to the sums.
template <class F, class T, int kRows>
GT_INLINE void nibble_group(const Strip& strip, const Nibbles& b, Index p, Index end, Index j) {
  using V = typename F::Floats;
  constexpr Index kStep = kCount<V>;
  const auto* bytes =
      static_cast<const std::uint8_t*>(b.data) + (b.col + j) * (b.k / 2) + (b.row + p) * 2 * kStep;
  const float* a = static_cast<const float*>(strip.a) + p * kRows;
  const float* const first = a;
  V of_low[kRows][2] = {};
  V of_bytes[kRows][2] = {};
  for (Index left = end - p; left > 0; left -= kNibbleGrain, a += (kRows - 1) * kNibbleGrain) {
#pragma GCC unroll 1
    for (int done = 0; done < kNibbleGrain; done += 4) {
      prefetch_near(bytes, 8 * kStep, kNibblesAhead);
      GT_UNROLL
      for (int turn = 0; turn < 4; ++turn, ++a) {
        GT_UNROLL
        for (int v = 0; v < 2; ++v, bytes += kStep) {
          const auto bits = F::load_ints(bytes);
          const V low = F::template low_nibbles<0>(bits);
          const V whole = __builtin_convertvector(bits, V);
          GT_UNROLL
          for (int i = 0; i < kRows; ++i) {
            const V value = a[i * kNibbleGrain] - V{};
            F::multiply_add(of_low[i][v], value, low);
            F::multiply_add(of_bytes[i][v], value, whole);
          }
        }
      }
    }
  }
  V of_a[kRows] = {};
  GT_UNROLL
  for (int i = 0; i < kRows; ++i) {
    for (const float* at = first + i * kNibbleGrain; at < a; at += kRows * kNibbleGrain) {
      GT_UNROLL
      for (int v = 0; v < kNibbleGrain; v += kStep) of_a[i] += F::load(at + v);
    }
    of_a[i] = total_of(of_a[i]);
  }
  GT_UNROLL
  for (int v = 0; v < 4; ++v) {
    const Scales<F, T> of(b, p, j + v * kStep);
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const V sum = v < 2 ? of_low[i][v] : (of_bytes[i][v % 2] - of_low[i][v % 2]) * 0.0625F;
      float* const kept = static_cast<float*>(strip.sums) + i * strip.sums_stride + j + v * kStep;
      F::store(kept, F::load(kept) + ((sum - 8 * of_a[i]) * of.scale + of_a[i] * of.zero));
    }
  }
}

// An infinite or enormous value of a may give NaN where the weights themselves would not.
template <class F, class T, int kRows>
void nibble_tile(Strip& strip) {
  constexpr Index kBlock = 4 * kLanes<F, T>;
  const Nibbles b = *static_cast<const Nibbles*>(strip.b);
  for (Index i = 0; strip.first && i < kRows; ++i) {
    std::memset(static_cast<float*>(strip.sums) + i * strip.sums_stride, 0,
                strip.cols * sizeof(float));
  }
  Index j = 0;
  for (; b.halves && b.block == kBlock && j + kBlock <= strip.cols; j += kBlock) {
    for (Index p = 0, end = 0; p < strip.depth; p = end) {
      end = end_of_group(b, p, strip.depth);
      nibble_group<F, T, kRows>(strip, b, p, end, j);
    }
  }
  for (; j < strip.cols; j += kLanes<F, T>) {
    for (Index i = 0; i < kRows; ++i) nibble_dot<F, T>(strip, kRows, i, j);
  }
}

}  // namespace gt::simd

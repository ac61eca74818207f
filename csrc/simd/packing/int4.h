// int4 weights (see Int4Weights): reading them, and packing them as floats. T is the type of their
// scales.
#pragma once

#include "simd/vectors/prefetch.h"
#include "simd/vectors/shuffle.h"

namespace gt::simd {

// Steps of k that a packed row of a has in one piece. No group is shorter.
constexpr Index kInt4Grain = 32;
// A thread reads only one stream of them, and so prefetches further ahead than in several.
constexpr Index kInt4Ahead = 1536;

// The scale and the zero of each of kCols columns from j, in the group that has row p.
template <class T, Index kCols>
GT_INLINE const T* scales_at(const Int4Weights& b, Index p, Index j) {
  const Index group = (b.row + p) >> __builtin_ctz(b.group);
  const T* const both = static_cast<const T*>(b.scales) + 2 * (group * b.n + b.col + j);
  // Those of a later block. Each group's lie far from the last's, so the processor would not look.
  prefetch_near(both, 2 * kCols * sizeof(T), 4 * Index{b.block} * Index{sizeof(T)});
  return both;
}

// The same for a vector of columns.
template <class F, class T>
struct Scales {
  typename F::Floats scale, zero;

  GT_INLINE Scales(const Int4Weights& b, Index p, Index j) {
    const T* const both = scales_at<T, kLanes<F, T>>(b, p, j);
    const auto low = F::load(both);
    const auto high = F::load(both + kLanes<F, T>);
    scale = every_other<0>(low, high);
    zero = every_other<1>(low, high);
  }
};

// Where the group that has row p ends, or the block if that ends first.
GT_INLINE Index end_of_group(const Int4Weights& b, Index p, Index depth) {
  return lesser(((b.row + p) | (b.group - 1)) + 1 - b.row, depth);
}

// Calls body(p, weights) for each row of the vector of columns from j.
template <class F, class T, class Body>
GT_INLINE void each_row(const Int4Weights b, Index depth, Index j, const Body& body) {
  using Ints = typename F::Ints;
  const Index within = (b.col + j) & (b.block - 1);
  const Index first = b.col + j - within;
  const Index step = lesser(b.block, b.n - first) / 2;
  const auto* bytes = static_cast<const std::uint8_t*>(b.data) + first * (b.k / 2) + b.row * step;
  const auto run = [&](const auto& int4_at) __attribute__((always_inline)) {
    for (Index p = 0; p < depth;) {
      const Scales<F, T> of(b, p, j);
      for (const Index end = end_of_group(b, p, depth); p < end;) {
        prefetch_near(bytes, 2 * kCacheLine, kInt4Ahead);
#pragma GCC unroll 4
        for (int turn = 0; turn < 4; ++turn, ++p, bytes += step) {
          auto weights = of.zero;
          F::multiply_add(weights, F::template low_int4<8>(int4_at(bytes)), of.scale);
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
void pack_int4_columns(const Int4Weights& b, Index depth, Index j, float* to, Index stride) {
  each_row<F, T>(b, depth, j, [=](Index p, auto weights) { F::store(to + p * stride, weights); });
}

// As `pack_panels` does. The columns are whole vectors.
template <class F, class T, int kVectors>
void pack_int4(const Block& block, Index depth, Index cols, void* panels) {
  constexpr Index kPanel = kVectors * kLanes<F, T>;
  for (Index first = 0; first < cols; first += kPanel) {
    float* const to = static_cast<float*>(panels) + first * depth;
    if (cols - first < kPanel) std::memset(to, 0, depth * kPanel * sizeof(float));
    for (Index j = 0; j < lesser(kPanel, cols - first); j += kLanes<F, T>) {
      pack_int4_columns<F, T>(*static_cast<const Int4Weights*>(block.data), depth, first + j,
                              to + j, kPanel);
    }
  }
}

}  // namespace gt::simd

// Packing attention's values and weights as words. Each value's row is divided by its size, and its
// weights are multiplied by that. So a key that a query does not see cannot change its output, and
// one that draws much weight to a small value does not crowd the others out.
#pragma once

#include "simd/int16/pack_a.h"
#include "simd/int16/pack_b.h"

namespace gt::simd {

template <class S>
bool pack_int16_values(attention::Floats from, Index keys, Index head_size,
                       const int16::Values& to) {
  using F = typename S::Family;
  using V = typename F::Floats;
  constexpr Index kSide = S::kSide;
  const Index padded = 2 * kSide * to.tiles.groups;
  std::memset(from.data + keys * from.stride, 0, (padded - keys) * from.stride * sizeof(float));
  float factors[int16::kMostKeys];
  for (Index first = 0; first < padded; first += kSide) {
    typename F::Ints largest[kSide] = {};
    for (Index p = 0; p < from.stride; p += kSide) {
      GT_UNROLL
      for (int key = 0; key < kSide; ++key) {
        const V value = F::load(from.data + (first + key) * from.stride + p);
        largest[key] = larger(largest[key], size_bits<F>(value));
      }
    }
    transpose(largest);
    GT_UNROLL
    for (int part = 1; part < kSide; ++part) largest[0] = larger(largest[0], largest[part]);
    const auto sizes = bits_as<V>(largest[0]);
    if (!Measures<F>{sizes * sizes, largest[0]}.can_be_scaled()) return false;
    F::store(to.sizes + first, sizes);
    F::store(factors + first, inverse_or_zero(sizes) * int16::kLargestValue);
  }

  begin_tiles<S>(to.tiles, head_size);
  for (Index p = 0; p < head_size; p += kSide) {
    const Index count = lesser(kSide, head_size - p);
    std::uint32_t* rows[kSide];
    for (Index row = p; row < p + count; ++row) {
      char* const tile = tile_with<S>(to.tiles, row);
      head_of<S>(tile).steps[row % S::kRows] = 1 / int16::kLargestValue;
      rows[row - p] = words_of<S>(tile) + row % S::kRows * kSide;
    }
    typename F::Words own{};
    for (Index group = 0; group < to.tiles.groups; ++group) {
      typename F::Words words[kSide];
      GT_UNROLL
      for (int word = 0; word < kSide; ++word) {
        const Index low = 2 * group * kSide + word;
        const Index high = low + kSide;
        words[word] = to_words<F>(F::load(from.data + low * from.stride + p), factors[low],
                                  F::load(from.data + high * from.stride + p), factors[high]);
      }
      if constexpr (S::kCrossed) add_own_products<F>(own, words);
      write(to.offsets + group * from.stride + p, -own);
      transpose(words);
      GT_UNROLL
      for (int row = 0; row < kSide; ++row) {
        if (row < count) write(rows[row] + group * S::kRows * kSide, words[row]);
      }
    }
  }
  return true;
}

template <class S>
void pack_int16_weights(attention::Floats from, Index keys, Index vectors, const float* sizes,
                        void* panel) {
  using F = typename S::Family;
  using V = typename F::Floats;
  // Far less than any weight that matters, times any size that can be scaled.
  constexpr float kLeastStep = 0x1p-120F;
  const Index groups = (keys + 2 * S::kSide - 1) / (2 * S::kSide);
  const Index padded = 2 * S::kSide * groups;
  std::memset(from.data + keys * S::kCols, 0, (padded - keys) * S::kCols * sizeof(float));
  for (Index j = 0; j < vectors * S::kSide; j += S::kSide) {
    V totals[4] = {};
    V largest[4] = {};
    for (Index key = 0; key < padded; key += 4) {
      GT_UNROLL
      for (int part = 0; part < 4; ++part) {
        float* const at = from.data + (key + part) * S::kCols + j;
        const V weight = F::load(at) * sizes[key + part];
        F::store(at, weight);
        totals[part] += weight;
        largest[part] = larger(largest[part], weight);
      }
    }
    const V total = totals[0] + totals[1] + (totals[2] + totals[3]);
    const V most = larger(larger(largest[0], largest[1]), larger(largest[2], largest[3]));
    const V steps = larger(larger(total * (1 / int16::kMostWeight), kLeastStep - V{}),
                           most * (1 / int16::kLargestElement));
    write_columns<S>(static_cast<std::uint32_t*>(panel) + j, groups, steps, 1 / steps,
                     from.data + j, S::kCols);
  }
}

template <class F>
void shrink_sums(attention::Floats sums, Index rows, Index vectors, const float* keep) {
  for (Index j = 0; j < vectors * kLanes<F, float>; j += kLanes<F, float>) {
    const auto factors = F::load(keep + j);
    for (Index i = 0; i < rows; ++i) {
      float* const at = sums.data + i * sums.stride + j;
      F::store(at, F::load(at) * factors);
    }
  }
}

}  // namespace gt::simd

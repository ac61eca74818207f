// bfloat16 in pairs for the reproducible mode. x86's instruction is two fused multiply-adds, the
// upper pair's first, so with each pair reversed it keeps the order. But it always rounds to
// nearest and flushes denormals, and so may only be used where neither can show.
#pragma once

#include "simd/tiles/products.h"

namespace gt::simd {

template <class F>
struct OrderedPairs : Pairs<F> {
  static constexpr bool kReversesPairs = true;
};

// Whether the instruction gives the bits of two multiply-adds, on this processor and in this
// thread's rounding mode. A bfloat16 output would hide most differences from verification.
template <class F>
bool pairs_are_multiply_adds() {
  using Words = typename F::Words;
  using Floats = typename F::Floats;
  Words random{};
  for (int lane = 0; lane < kCount<Words>; ++lane) random[lane] = 0x9e3779b9U * (lane + 1U);
  Floats in_pairs{};
  Floats in_turn{};
  for (int step = 0; step < 32; ++step) {
    Words factors[2];
    for (Words& each : factors) {
      random = (random ^ random >> 15U) * 0x2c1b3c6dU;
      each = (random & 0x87ff87ffU) | 0x38003800U;  // of either sign, from 2^-15 to 2
    }
    const auto [a, b] = factors;
    F::multiply_add_pairs(in_pairs, a, b);
    F::multiply_add(in_turn, bits_as<Floats>(a & 0xffff0000U), bits_as<Floats>(b & 0xffff0000U));
    F::multiply_add(in_turn, bits_as<Floats>(a << 16U), bits_as<Floats>(b << 16U));
  }
  return std::memcmp(&in_pairs, &in_turn, sizeof(Floats)) == 0;  // NOLINT: their bits are meant
}

// Whether every element is zero, or between 2^-56 and 2^56 in size. Any sum of products of such
// values is finite and a multiple of 2^-126, so it is no denormal.
template <class F>
bool has_ordinary_sizes(const Block& block, Index rows, Index cols) {
  using Sizes = typename VectorOf<std::uint16_t, F::kBytes>::Type;
  constexpr Index kElements = kCount<Sizes>;
  constexpr std::uint16_t kLeast = (127 - 56) << 7;
  constexpr std::uint16_t kMost = (127 + 56) << 7;
  if (block.row == 1 && block.col != 1)
    return has_ordinary_sizes<F>({block.data, block.col, 1}, cols, rows);
  const auto from = matrix_of<const BFloat16>(block);
  Sizes least = ~Sizes{};  // less one, so that a zero counts as the largest
  Sizes most{};
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < cols; j += kElements) {
      prefetch_near(from.at(i, j), 1, 4096);
      const auto bits = from.col == 1 && j + kElements <= cols
                            ? load_groups<F, BFloat16>(from.at(i, j))
                            : gather_groups<F, BFloat16>(from.at(i, j), from.col, cols - j);
      const Sizes size = bits_as<Sizes>(bits) & 0x7fff;
      least = size - 1 < least ? size - 1 : least;
      most = size > most ? size : most;
    }
  }
  for (Index lane = 0; lane < kElements; ++lane) {
    if (least[lane] < kLeast - 1 || most[lane] > kMost) return false;
  }
  return true;
}

template <class F>
bool pairs_keep_order(const View& view, Index batches, Index rows, Index cols) {
  if (!pairs_are_multiply_adds<F>()) return false;
  for (Index batch = 0; batch < (view.batch == 0 ? 1 : batches); ++batch) {
    const Block matrix{static_cast<BFloat16*>(view.data) + batch * view.batch, view.row, view.col};
    if (!has_ordinary_sizes<F>(matrix, rows, cols)) return false;
  }
  return true;
}

}  // namespace gt::simd

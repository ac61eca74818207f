// The tile of outer products for Arm's matrix instructions (MMLA). One of them takes eight bytes
// along k from each of two rows and of two columns, and adds to a square of four sums.
#pragma once

#include "simd/tiles/outer.h"
#include "simd/tiles/products.h"

namespace gt::simd {

// Packs as `Base` does, and then puts each column's groups side by side in twos. The family has
// `multiply_add_mmla<Packed>`.
template <class Base>
struct Mmla : Base {
  using Words = typename Base::Words;
  static_assert(sizeof(Words) == 16);
  static constexpr int kSteps = 2 * Base::kSteps;

  template <class B, int kVectors>
  static void pack_b(const Block& block, Index depth, Index cols, void* panels) {
    pack_grouped_panels<Mmla, B, kVectors>(block, depth, cols, panels);
    constexpr Index kPanel = kVectors * kCount<Words>;
    auto* at = static_cast<std::uint32_t*>(panels);
    for (Index j = 0; j < cols; j += kPanel) {
      for (Index p = 0; p < depth; p += kSteps, at += 2 * kPanel) {
        for (Index v = 0; v < kPanel; v += kCount<Words>) {
          const auto first = read<Words>(at + v);
          const auto second = read<Words>(at + kPanel + v);
          write(at + v, zip<0>(first, second));
          write(at + kPanel + v, zip<1>(first, second));
        }
      }
    }
  }
};

template <class P, int kRows, int kVectors>
void square_tile(Strip& strip) {
  using F = typename P::Family;
  using Packed = typename P::Packed;
  using Words = typename F::Words;
  using Sum = Acc<typename P::Output>;
  using V = Vec<F, Sum>;
  using Halves = typename VectorOf<std::uint64_t, 16>::Type;
  constexpr Index kGrain = kOuterRun<F, Sum> * P::kSteps;
  constexpr Index kVector = 16 / sizeof(Packed);
  const auto* panel = static_cast<const Packed*>(strip.b);
  Prefetcher prefetcher = copy_of(strip.prefetcher);
  for (Index j = 0; j < strip.cols; j += kVectors * kCount<V>, panel += strip.b_panel) {
    V squares[(kRows + 1) / 2][2 * kVectors] =
        {};  // the first two columns of each vector, then the others
    const Packed* b = panel;
    for (Index start = 0; start < strip.depth; start += kGrain) {
      take_turn(prefetcher);
      const Packed* a = static_cast<const Packed*>(strip.a) + start * kRows;
      for (const Packed* end = a + lesser(kGrain, strip.depth - start); a < end; a += P::kSteps) {
        GT_UNROLL
        for (int i = 0; i < kRows; i += 2) {
          const Halves rows{read<std::uint64_t>(a + i * kGrain),
                            i + 1 < kRows ? read<std::uint64_t>(a + (i + 1) * kGrain) : 0};
          GT_UNROLL
          for (int v = 0; v < 2 * kVectors; ++v) {
            F::template multiply_add_mmla<Packed>(squares[i / 2][v], bits_as<Words>(rows),
                                                  P::load(b + v * kVector));
          }
        }
        b += Index{2} * kVectors * kVector;
      }
    }
    Sums<F, Sum, kRows, kVectors> sums;
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const V left = squares[i / 2][v];
        const V right = squares[i / 2][kVectors + v];
        sums.of[i][v] = i % 2 == 0 ? exchange<2, 0>(left, right) : exchange<2, 1>(left, right);
      }
    }
    if (!strip.first) sums.add(static_cast<Sum*>(strip.sums) + j, strip.sums_stride);
    sums.template deliver<P>(strip, j);
  }
  strip.prefetcher.line = prefetcher.line;
}

}  // namespace gt::simd

// The two tiles on planes: outer products for an output, and dot products for a weight's gradient.
#pragma once

#include "simd/attention/products.h"
#include "simd/conv/steps.h"

namespace gt::simd {

template <class F>
constexpr int kStencilWidth = F::kRegisters > 16 ? 4 : 3;
template <class F>
constexpr int kStencilHeight = kTallest<F, kStencilWidth<F>>;
// With few registers, panels of two vectors need more rows to keep the multipliers busy.
template <class F>
constexpr int kNarrowHeight = F::kRegisters > 16 ? kStencilHeight<F> : kTallest<F, 2>;
// A single row needs more vectors to keep the multipliers busy.
constexpr int kWidestRow = 9;

// `panels` tiles side by side, from this row and column.
template <class F, int kRows, int kVectors>
void stencil_tiles(const conv::Stencil& of, Index row, Index col, Index panels, Prefetcher& ahead) {
  using V = Vec<F, float>;
  constexpr int kRun = 4;
  Prefetcher prefetcher = copy_of(ahead);
  const conv::Term* const end = of.terms + of.depth;
  for (Index repeat = 0; repeat < of.repeats.count; ++repeat) {
    const float* weights[kRows];
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      weights[i] = of.weights + repeat * of.repeats.rows + (row + i) * of.weight_row;
      opaque(weights[i]);
    }
    const float* planes = of.planes + repeat * of.repeats.planes + col;
    float* to = of.sums + repeat * of.repeats.sums + row * of.sums_row + col;
    for (Index panel = 0; panel < panels;
         ++panel, planes += kVectors * kCount<V>, to += kVectors * kCount<V>) {
      Sums<F, float, kRows, kVectors> sums;
      opaque(planes);
      const auto step = [&](const conv::Term& term) __attribute__((always_inline)) {
        const float* const from = planes + term.plane;
        const Index place = term.weight;
        if constexpr (kRows == 1) {
          const V weight = weights[0][place] - V{};
          GT_UNROLL
          for (int v = 0; v < kVectors; ++v)
            F::multiply_add_loaded(sums.of[0][v], weight, from + v * kCount<V>);
        } else {
          V line[kVectors];
          GT_UNROLL
          for (int v = 0; v < kVectors; ++v) line[v] = F::load(from + v * kCount<V>);
          GT_UNROLL
          for (int i = 0; i < kRows; ++i) {
            const V weight = weights[i][place] - V{};
            GT_UNROLL
            for (int v = 0; v < kVectors; ++v) F::multiply_add(sums.of[i][v], weight, line[v]);
          }
        }
      };
      const conv::Term* term = of.terms;
      for (; kRows > 1 && end - term >= kRun; term += kRun) {
        take_turn(prefetcher);
        GT_UNROLL
        for (int p = 0; p < kRun; ++p) step(term[p]);
      }
      for (; term != end; ++term) step(*term);
      if (!of.first) sums.add(to, of.sums_row);
      sums.store(to, of.sums_row);
    }
  }
  ahead.line = prefetcher.line;
}

// Panels of nearly equal width, since a narrow one would leave the multipliers idle.
template <class F, int kRows, int... kLess>
void stencil_rows(const conv::Stencil& of, Index row, Prefetcher& ahead,
                  std::integer_sequence<int, kLess...> /*widths*/) {
  using StencilTiles = void (*)(const conv::Stencil&, Index, Index, Index, Prefetcher&);
  static constexpr StencilTiles kTiles[] = {stencil_tiles<F, kRows, kLess + 1>...};
  constexpr Index kWidest = sizeof...(kLess);
  const Index panels = (of.vectors + kWidest - 1) / kWidest;
  const Index width = of.vectors / panels;
  const Index wider = of.vectors % panels;
  if (wider > 0) kTiles[width](of, row, 0, wider, ahead);
  kTiles[width - 1](of, row, wider * (width + 1) * kLanes<F, float>, panels - wider, ahead);
}

template <class F, int kRows = kNarrowHeight<F>>
GT_INLINE void stencil_rows(const conv::Stencil& of, Index row, Index height, Prefetcher& ahead) {
  constexpr int kWidest = kRows == 1                  ? kWidestRow
                          : kRows > kStencilHeight<F> ? 2
                                                      : kStencilWidth<F>;
  if (height == kRows) {
    stencil_rows<F, kRows>(of, row, ahead, std::make_integer_sequence<int, kWidest>{});
  } else if constexpr (kRows > 1) {
    stencil_rows<F, kRows - 1>(of, row, height, ahead);
  }
}

template <class F>
void apply_stencil(const conv::Stencil& of, Prefetcher& ahead) {
  const bool is_narrow = of.vectors <= 2 || of.vectors == 4;
  for (Index row = 0; row < of.rows;) {
    const Index height =
        next_piece(of.rows - row, is_narrow ? kNarrowHeight<F> : kStencilHeight<F>);
    stencil_rows<F>(of, row, height, ahead);
    row += height;
  }
}

template <class F, int kRows, int kTerms>
void dots_tiles(const conv::Dots& of, Index row) {
  using V = Vec<F, float>;
  using Four = typename VectorOf<float, 16>::Type;
  static_assert(kGroup<V> == 4 && kTerms + 3 <= conv::kSpareTerms);
  const Index length = of.vectors * kCount<V>;
  for (Index repeat = 0; repeat < of.repeats.count; ++repeat) {
    for (Index first = 0; first < of.count; first += kTerms) {
      Sums<F, float, kRows, (kTerms + 3) / 4 * 4> sums;
      for (Index sheet = 0; sheet < of.sheets; ++sheet) {
        const float* grads[kRows];
        const float* planes[kTerms];
        GT_UNROLL
        for (int i = 0; i < kRows; ++i) {
          grads[i] = of.grads + repeat * of.repeats.rows + (row + i) * of.grads_row +
                     sheet * of.grads_sheet + length;
        }
        GT_UNROLL
        for (int t = 0; t < kTerms; ++t) {
          planes[t] = of.planes + repeat * of.repeats.planes + sheet * of.planes_sheet +
                      of.terms[first + t].plane + length;
        }
        for (Index q = -length; q != 0; q += kCount<V>) {
          V grad[kRows];
          GT_UNROLL
          for (int i = 0; i < kRows; ++i) grad[i] = F::load(grads[i] + q);
          GT_UNROLL
          for (int t = 0; t < kTerms; ++t) {
            if constexpr (kRows == 1) {
              F::multiply_add_loaded(sums.of[0][t], grad[0], planes[t] + q);
            } else {
              const V value = F::load(planes[t] + q);
              GT_UNROLL
              for (int i = 0; i < kRows; ++i) F::multiply_add(sums.of[i][t], grad[i], value);
            }
          }
        }
      }
      float* to = of.sums + repeat * of.repeats.sums + row * of.sums_row + first;
      GT_UNROLL
      for (int i = 0; i < kRows; ++i, to += of.sums_row) {
        GT_UNROLL
        for (int t = 0; t < kTerms; t += 4) {
          const V group = totals(sums.of[i] + t);
          write(to + t, read<Four>(to + t) + read<Four>(&group));
        }
      }
    }
  }
}

// A tile has four terms or, in a single row, nine. So `count` must be a multiple of both, unless
// the spare terms come next.
template <class F, int... kLess>
void dots_rows(const conv::Dots& of, std::integer_sequence<int, kLess...> /*heights*/) {
  using DotsTiles = void (*)(const conv::Dots&, Index);
  static constexpr DotsTiles kTiles[] = {dots_tiles<F, kLess + 1, 4>...};
  if (of.rows == 1 && of.count > 4) return dots_tiles<F, 1, kWidestRow>(of, 0);
  for (Index row = 0; row < of.rows;) {
    const Index height = next_piece(of.rows - row, sizeof...(kLess));
    kTiles[height - 1](of, row);
    row += height;
  }
}

template <class F>
void add_dots(const conv::Dots& of) {
  dots_rows<F>(of, std::make_integer_sequence<int, (F::kRegisters > 16 ? 6 : 3)>{});
}

}  // namespace gt::simd

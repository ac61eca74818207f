// Attention's multiplies. They are the tiles of outer.h and dot.h for operands that need no
// packing.
#pragma once

#include "simd/attention/steps.h"
#include "simd/tiles/outer.h"

namespace gt::simd {

// Steps along the depth between two turns of the prefetcher.
constexpr int kAttentionRun = attention::kStreams;

// F is the family, or for pairs a struct derived from it that has `multiply_add_pairs`.
template <class F, class = void>
constexpr bool kHasPairs = false;
template <class F>
constexpr bool kHasPairs<F, decltype(void(&F::multiply_add_pairs))> = true;

template <class F, class T, int kRows, int kVectors>
void product_tile(const attention::Product& of, Index row, Index col, Prefetcher& ahead) {
  using V = Vec<F, float>;
  Sums<F, float, kRows, kVectors> sums;
  Prefetcher prefetcher = copy_of(ahead);
  const Index a_row = of.a_row;
  const Index a_step = of.a_step;
  const Index b_step = of.b_step;
  const Index b_wrap = of.b_wrap;
  const float* a = of.a + row * a_row;
  const T* b = static_cast<const T*>(of.b) + col;
  const auto step = [&]() __attribute__((always_inline)) {
    V line[kVectors];
    GT_UNROLL
    for (int v = 0; v < kVectors; ++v) line[v] = F::load(b + v * kCount<V>);
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      using Words = typename F::Words;
      const Words value = Words{} + read<std::uint32_t>(a + i * a_row);
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kHasPairs<F>) {
          F::multiply_add_pairs(sums.of[i][v], value, bits_as<Words>(line[v]));
        } else {
          F::multiply_add(sums.of[i][v], bits_as<V>(value), line[v]);
        }
      }
    }
    a += a_step;
    b += b_step;
    opaque(a);
    opaque(b);
  };
  Index left = of.depth;
  for (; left >= kAttentionRun; left -= kAttentionRun) {
    take_turn(prefetcher);
    GT_UNROLL
    for (int p = 0; p < kAttentionRun; ++p) step();
    b += b_wrap;
  }
  for (; left > 0; --left) step();
  ahead.line = prefetcher.line;

  const Index stride = of.c.stride;
  float* const c = of.c.data + row * stride + col;
  if (of.adds) {
    GT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const V keep = of.keep != nullptr ? F::load(of.keep + col + v * kCount<V>) : 1 - V{};
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        F::multiply_add(sums.of[i][v], keep, F::load(c + i * stride + v * kCount<V>));
      }
    }
  } else if constexpr (kHasPairs<F>) {
    sums.scale(of.factor);
  }
  sums.store(c, stride);
}

// The size of the next of the fewest near-equal pieces, of at most `most`, that make up `left`.
GT_INLINE Index next_piece(Index left, Index most) {
  if (left <= most) return left;
  return left < 2 * most ? (left + 1) / 2 : most;
}

// Only few queries read a 16-bit operand in place, so those need no tall tiles.
template <class F, class T, int kVectors>
constexpr int kTallestProduct =
    sizeof(T) == 2 && kTallest<F, kVectors> > 4 ? 4 : kTallest<F, kVectors>;

template <class F, class T, int kVectors, int... kLess>
void product_strip(const attention::Product& of, Index col, Prefetcher& ahead,
                   std::integer_sequence<int, kLess...> /*heights*/) {
  using ProductTile = void (*)(const attention::Product&, Index, Index, Prefetcher&);
  static constexpr ProductTile kTiles[] = {product_tile<F, T, kLess + 1, kVectors>...};
  for (Index row = 0; row < of.rows;) {
    const Index height = next_piece(of.rows - row, sizeof...(kLess));
    kTiles[height - 1](of, row, col, ahead);
    row += height;
  }
}

// Calls `body` with `vectors`, from 1 to kMaxWidth, as a constant.
template <class Body>
GT_INLINE void with_width(Index vectors, const Body& body) {
  static_assert(kMaxWidth == 4);
  if (vectors == 1) body(std::integral_constant<int, 1>{});
  if (vectors == 2) body(std::integral_constant<int, 2>{});
  if (vectors == 3) body(std::integral_constant<int, 3>{});
  if (vectors == 4) body(std::integral_constant<int, 4>{});
}

template <class F, class T>
void product(const attention::Product& of, int width, Prefetcher& ahead) {
  for (Index done = 0; done < of.vectors;) {
    const Index vectors = next_piece(of.vectors - done, width);
    with_width(vectors, [&](auto constant) {
      constexpr int kVectors = constant;
      product_strip<F, T, kVectors>(
          of, done * kLanes<F, float>, ahead,
          std::make_integer_sequence<int, kTallestProduct<F, T, kVectors>>{});
    });
    done += vectors;
  }
}

template <class F, class T, int kRows>
void dots_strip(const attention::Dots& of, Index row) {
  using V = Vec<F, float>;
  static_assert(kGroup<V> == kAttentionRun);
  const Index depth = of.vectors * kCount<V>;
  const Index count = of.count;
  const attention::Floats queries{of.queries.data + row * of.queries.stride, of.queries.stride};
  const attention::Floats scores{of.scores.data + row * of.scores.stride, of.scores.stride};
  const Index stride = of.key_stride;
  const Index advance = kGroup<V> * stride + of.key_wrap;
  const T* first = static_cast<const T*>(of.keys);
  for (Index j = 0; j < count; j += kGroup<V>, first += advance) {
    const T* keys[kGroup<V>];  // past the last key, the last one is computed again
    GT_UNROLL
    for (int v = 0; v < kGroup<V>; ++v) keys[v] = first + lesser(v, count - 1 - j) * stride;
    V sums[kRows][kGroup<V>] = {};
    for (Index p = 0; p < depth; p += kCount<V>) {
      V query[kRows];
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) query[i] = F::load(queries.data + i * queries.stride + p);
      GT_UNROLL
      for (int v = 0; v < kGroup<V>; ++v) {
        const V key = F::load(keys[v] + p);
        GT_UNROLL
        for (int i = 0; i < kRows; ++i) F::multiply_add(sums[i][v], query[i], key);
      }
    }
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const V group = totals(sums[i]);
      std::memcpy(scores.data + i * scores.stride + j, &group, kGroup<V> * sizeof(float));
    }
  }
}

template <class F, class T>
void dots(const attention::Dots& of) {
  for (Index row = 0; row < of.rows;) {
    const Index height = next_piece(of.rows - row, F::kRegisters > 16 ? 4 : 3);
    with_width(height, [&](auto rows) { dots_strip<F, T, rows>(of, row); });
    row += height;
  }
}

}  // namespace gt::simd

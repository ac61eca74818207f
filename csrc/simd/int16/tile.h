// The tile that multiplies words. Its sums are exact, and become floats at the end of each block.
#pragma once

#include "simd/attention/products.h"
#include "simd/int16/pack_a.h"
#include "simd/tiles/outer.h"

namespace gt::simd {

template <class F, bool kIsCrossed, int kHeight, int kWidth>
struct Int16Shape {
  using Family = F;
  static constexpr bool kCrossed = kIsCrossed;
  static constexpr int kRows = kHeight;
  static constexpr int kVectors = kWidth;
  static constexpr Index kSide = kLanes<F, float>;
  static constexpr Index kCols = kWidth * kSide;
  static_assert(kRows <= int16::kTallestTile && int16::kDepthUnit % (2 * kSide) == 0);
};

template <class F, int kVectors, class Words>
GT_INLINE void add_products(Words* sums, const Words* a, const Words* b) {
  if constexpr (F::kAddsAsItMultiplies) {
    GT_UNROLL
    for (int v = 0; v < kVectors; ++v) F::multiply_add_shorts(sums[v], a[v], b[v]);
  } else {
    Words products[kVectors];
    GT_UNROLL
    for (int v = 0; v < kVectors; ++v) products[v] = F::multiply_shorts(a[v], b[v]);
    GT_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[v] = F::add_words(sums[v], products[v]);
  }
}

// One word of the depth, or if crossed two.
template <class S, int kVectors, class Words>
GT_INLINE void take_words(Words (&sums)[S::kRows][kVectors], const std::uint32_t* a,
                          const std::uint32_t* b) {
  using F = typename S::Family;
  Words first[kVectors];
  [[maybe_unused]] Words second[kVectors];
  GT_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    first[v] = read<Words>(b + v * S::kSide);
    if constexpr (S::kCrossed) second[v] = read<Words>(b + S::kCols + v * S::kSide);
  }
  GT_UNROLL
  for (int i = 0; i < S::kRows; ++i) {
    const Words own = F::broadcast_word(a + i * S::kSide);
    Words left[kVectors];
    if constexpr (S::kCrossed) {
      const Words next = F::broadcast_word(a + i * S::kSide + 1);
      Words right[kVectors];
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        left[v] = F::add_shorts(own, second[v]);
        right[v] = F::add_shorts(next, first[v]);
      }
      add_products<F, kVectors>(sums[i], left, right);
    } else {
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) left[v] = own;
      add_products<F, kVectors>(sums[i], left, first);
    }
  }
}

// Adds a tile's outliers, times their rows of b in float32, to its place in the sums.
template <class S, class T>
[[gnu::noinline]] void add_outliers(const int16::Product& of, char* tile, float* sums) {
  using F = typename S::Family;
  const auto source = matrix_of<const T>(of.source);
  for (int i = 0; of.first && i < S::kRows; ++i)
    std::memset(sums + i * of.sums_stride, 0, S::kCols * sizeof(float));
  const int16::Outlier* each = outliers_of<S>(tile, of.a.groups);
  for (const auto* const end = each + head_of<S>(tile).outliers; each != end; ++each) {
    float* const row = of.exact_rows + each->place * S::kCols;
    if (!of.has_exact_row[each->place]) {
      of.has_exact_row[each->place] = true;
      for (Index j = 0; j < S::kCols; ++j)
        row[j] = j < of.source_cols ? widen(*source.at(each->place, j)) : 0;
    }
    float* const to = sums + each->row * of.sums_stride;
    GT_UNROLL
    for (Index j = 0; j < S::kCols; j += S::kSide)
      F::store(to + j, fused<F>(each->value, F::load(row + j), F::load(to + j)));
  }
}

template <class S, class T, int kVectors>
void int16_tiles(int16::Product& of) {
  using F = typename S::Family;
  using V = typename F::Floats;
  using Words = typename F::Words;
  const auto* const panel = static_cast<const std::uint32_t*>(of.b);
  const Index stride = of.sums_stride;
  Prefetcher prefetcher = copy_of(of.prefetcher);
  char* tile = of.a.first;
  float* kept = of.sums;
  for (Index index = 0; index < of.tiles; ++index, tile += of.a.bytes, kept += S::kRows * stride) {
    const int16::TileHead& head = head_of<S>(tile);
    if (head.outliers > 0) add_outliers<S, T>(of, tile, kept);
    const Target& to = of.target;
    const Index row = index * S::kRows;
    const bool is_fused = index < of.fused_tiles;
    if (is_fused) {
      const T* line = static_cast<const T*>(to.d.data) + row * to.d.row;
      GT_UNROLL
      for (int i = 0; i < S::kRows; ++i, line += to.d.row)
        prefetch_near(line, S::kCols * sizeof(T), 0);
    }

    Words whole[S::kRows][kVectors];
    GT_UNROLL
    for (int i = 0; i < S::kRows; ++i) {
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        whole[i][v] =
            S::kCrossed ? read<Words>(panel + S::kCols + v * S::kSide) + head.offsets[i] : Words{};
      }
    }
    const std::uint32_t* a = words_of<S>(tile);
    const std::uint32_t* b = panel + int16::kPanelHeadRows * S::kCols;
    for (const auto* const end = b + of.groups * S::kSide * S::kCols; b != end;) {
      take_turn(prefetcher);
      GT_UNROLL
      for (int word = 0; word < S::kSide; word += S::kCrossed ? 2 : 1)
        take_words<S, kVectors>(whole, a + word, b + word * S::kCols);
      a += S::kRows * S::kSide;
      b += S::kSide * S::kCols;
    }

    Sums<F, float, S::kRows, kVectors> sums;
    const auto convert = [&](auto adds) __attribute__((always_inline)) {
      const float* before = kept;
      GT_UNROLL
      for (int i = 0; i < S::kRows; ++i, before += stride) {
        opaque(before);
        GT_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const V in_steps_of_b =
              __builtin_convertvector(bits_as<typename F::Ints>(whole[i][v]), V) * head.steps[i];
          const V step = read<V>(panel + v * S::kSide);
          sums.of[i][v] =
              fused<F>(in_steps_of_b, step, adds ? F::load(before + v * S::kSide) : V{});
        }
      }
    };
    of.first&& head.outliers == 0 ? convert(std::false_type{}) : convert(std::true_type{});
    if (!is_fused) {
      sums.store(kept, stride);
      continue;
    }
    if (to.alpha != 1) sums.scale(static_cast<float>(to.alpha));
    if (to.c.data != nullptr) {
      sums.add(static_cast<float>(to.beta), static_cast<const T*>(to.c.data) + row * to.c.row,
               to.c.row);
    }
    sums.store(static_cast<T*>(to.d.data) + row * to.d.row, to.d.row);
  }
  of.prefetcher.line = prefetcher.line;
}

template <class S, class T>
void multiply_int16(int16::Product& of, Index vectors) {
  with_width(vectors, [&](auto width) {
    if constexpr (width <= S::kVectors) int16_tiles<S, T, width>(of);
  });
}

}  // namespace gt::simd

// Packing for instructions that take a group of neighbouring steps of k in each lane of 32 bits.
// P is their inner product: see products.h.
#pragma once

#include "simd/packing/pack.h"
#include "simd/vectors/prefetch.h"

namespace gt::simd {

// As many neighbouring elements as fill a vector once they are of the packed type.
template <class F, class Packed, class T>
GT_INLINE typename F::Words load_groups(const T* from) {
  using Words = typename F::Words;
  using Halves = typename F::Shorts;
  if constexpr (sizeof(T) == sizeof(Packed)) {
    return read<Words>(from);
  } else if constexpr (std::is_same_v<Packed, BFloat16>) {  // which holds every int8 exactly
    return bits_as<Words>(every_other<1>(bits_as<Halves>(load_widened<F>(from)),
                                         bits_as<Halves>(load_widened<F>(from + kCount<Words>))));
  } else {
    return bits_as<Words>(F::load_shorts(from));
  }
}

// The same for up to `count` elements that lie `step` apart, followed by zeros.
template <class F, class Packed, class T>
[[gnu::noinline]] typename F::Words gather_groups(const T* from, Index step, Index count) {
  constexpr Index kElements = F::kBytes / sizeof(Packed);
  T elements[kElements] = {};
  if (step == 1) {
    std::memcpy(elements, from, lesser(count, kElements) * sizeof(T));
  } else {
    for (Index i = 0; i < lesser(count, kElements); ++i) elements[i] = from[i * step];
  }
  return load_groups<F, Packed>(elements);
}

template <class P, class Words>
GT_INLINE Words shifted(Words b) {
  return P::kShiftsB ? b ^ 0x80808080U : b;
}

template <class P, class Words>
GT_INLINE Words reversed(Words groups) {
  return P::kReversesPairs ? groups << 16U | groups >> 16U : groups;
}

template <class P, class A, Index kGrain>
void pack_grouped_rows(const Block& block, Index rows, Index depth, PackedRow* to) {
  using F = typename P::Family;
  using Packed = typename P::Packed;
  using Words = typename F::Words;
  constexpr Index kElements = F::kBytes / sizeof(Packed);
  constexpr Index kPiece = kGrain < kElements ? kGrain : kElements;
  const auto from = matrix_of<const A>(block);
  const Index ahead = rows_ahead(from.row * sizeof(A), depth * sizeof(A));
  for (Index i = 0; i < rows; ++i) {
    auto* const start = static_cast<Packed*>(to[i].start);
    const Index step = to[i].step;
    Words excess{};  // the row times a column of zeros, as the tile would see that
    for (Index p = 0; p < depth; p += kElements) {
      prefetch_near(from.at(i, p), 1, ahead);
      const Words groups =
          reversed<P>(from.col == 1 && p + kElements <= depth
                          ? load_groups<F, Packed>(from.at(i, p))
                          : gather_groups<F, Packed>(from.at(i, p), from.col, depth - p));
      GT_UNROLL
      for (Index at = 0; at < kElements; at += kPiece) {
        std::memcpy(start + (p + at) / kGrain * step + (p + at) % kGrain,
                    reinterpret_cast<const char*>(&groups) + at * sizeof(Packed),
                    kPiece * sizeof(Packed));
      }
      if constexpr (P::kShiftsB) P::multiply_add(excess, groups, shifted<P>(Words{}));
    }
    if constexpr (P::kShiftsB) to[i].offset = -total_of(excess)[0];
  }
}

// One group from each of a vector of columns, whose rows are contiguous.
template <class P, class B>
GT_INLINE auto across_columns(Matrix<const B> from, Index rows_left) {
  using F = typename P::Family;
  using Words = typename F::Words;
  constexpr unsigned kBits = 8 * sizeof(typename P::Packed);
  Words groups{};
  GT_UNROLL
  for (unsigned p = 0; p < 32 / kBits; ++p) {
    if (p >= rows_left) break;
    const B* const row = from.data + p * from.row;
    if constexpr (std::is_same_v<typename P::Packed, BFloat16>) {
      groups |= bits_as<Words>(load_widened<F>(row)) >> (16 - p * kBits);
    } else if constexpr (kBits == 8) {
      groups |= bits_as<Words>(F::load_ints(reinterpret_cast<const std::uint8_t*>(row)))
                << p * kBits;
    } else {
      groups |= (bits_as<Words>(F::load_ints(row)) & 0xffffU) << p * kBits;
    }
  }
  return reversed<P>(groups);
}

// Up to a vector of columns, of any layout, as `lines` vectors that lie `stride` words apart.
template <class P, class B>
void pack_columns(Matrix<const B> from, Index depth, Index cols, Index lines, std::uint32_t* to,
                  Index stride) {
  using F = typename P::Family;
  using Packed = typename P::Packed;
  using Words = typename F::Words;
  constexpr Index kSide = kCount<Words>;
  constexpr Index kElements = F::kBytes / sizeof(Packed);
  for (Index p = 0; p < depth; p += kElements, lines -= kSide, to += kSide * stride) {
    Words square[kSide];
    if (from.row == 1 && cols >= kSide && p + kElements <= depth) {
      GT_UNROLL
      for (int v = 0; v < kSide; ++v)
        square[v] = load_groups<F, Packed>(from.data + p + v * from.col);
    } else {
      Words gathered[kSide] = {};
      for (Index v = 0; v < lesser(cols, kSide); ++v) {
        gathered[v] = gather_groups<F, Packed>(from.at(p, v), from.row, depth - p);
      }
      GT_UNROLL
      for (int v = 0; v < kSide; ++v) square[v] = gathered[v];
    }
    transpose(square);
    GT_UNROLL
    for (int v = 0; v < kSide; ++v) {
      if (v < lines) write(to + v * stride, shifted<P>(reversed<P>(square[v])));
    }
  }
}

// Packs a block of b as panels of kVectors vectors a line, and a line for each group of steps.
template <class P, class B, int kVectors>
void pack_grouped_panels(const Block& block, Index depth, Index cols, void* panels) {
  constexpr Index kSide = kCount<typename P::Family::Words>;
  constexpr Index kPanel = kVectors * kSide;
  constexpr Index kInAGroup = 4 / sizeof(typename P::Packed);
  const auto from = matrix_of<const B>(block);
  const Index lines = (depth + P::kSteps - 1) / P::kSteps * (P::kSteps / kInAGroup);
  const auto place = [&](Index j) {
    return static_cast<std::uint32_t*>(panels) + j / kPanel * kPanel * lines + j % kPanel;
  };
  const Index done = from.col == 1 ? cols / kSide * kSide : 0;
  for (Index line = 0; done > 0 && line < lines; ++line) {
    const Index p = line * kInAGroup;
    for (Index j = 0; j < done; j += kSide) {
      write(place(j) + line * kPanel, shifted<P>(across_columns<P>(from.from(p, j), depth - p)));
    }
  }
  for (Index j = done; j < cols || j % kPanel != 0; j += kSide) {
    pack_columns<P>(from.from(0, lesser(j, cols - 1)), depth, cols - j, lines, place(j), kPanel);
  }
}

}  // namespace gt::simd

// Measuring lines, and rounding them to words. A group of the depth has two vectors of elements:
// the first goes to the low halves of its words, and the second to the high halves.
#pragma once

#include "simd/int16/kernel.h"
#include "simd/packing/pack.h"
#include "simd/vectors/prefetch.h"

namespace gt::simd {

// Between these, a line's squares neither overflow nor lose much to underflow, and no product of
// two lines overflows.
constexpr float kLeastSquares = 0x1p-100F;
constexpr float kMostSquares = 0x1p100F;

template <class V>
GT_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

// As an integer, by which NaN is larger than any number.
template <class F>
GT_INLINE typename F::Ints size_bits(typename F::Floats value) {
  return bits_as<typename F::Ints>(value) & 0x7fffffff;
}

// Of one line in each lane, or of the parts of a single line.
template <class F>
struct Measures {
  using V = typename F::Floats;
  using Ints = typename F::Ints;
  V squares{};
  Ints largest{};

  GT_INLINE void add(V value) {
    squares = fused<F>(value, value, squares);
    largest = larger(largest, size_bits<F>(value));
  }

  GT_INLINE void add(const Measures& other) {
    squares += other.squares;
    largest = larger(largest, other.largest);
  }

  [[nodiscard]] GT_INLINE bool can_be_scaled() const {
    const Ints fits = (largest == 0) | ((squares >= kLeastSquares) & (squares <= kMostSquares));
    return total_of(fits)[0] == -kCount<V>;
  }

  [[nodiscard]] GT_INLINE V steps() const {
    return larger(F::square_root(squares) * (1 / int16::kLongestLine),
                  bits_as<V>(largest) * (1 / int16::kLargestElement));
  }
};

template <class V>
GT_INLINE V inverse_or_zero(V value) {
  return value > 0 ? 1 / (value > 0 ? value : 1 - V{}) : V{};
}

// `vector_at(i)` for i below `count`, which is even.
template <class F, class Load>
GT_INLINE Measures<F> measure(Index count, const Load& vector_at) {
  Measures<F> parts[4];
  Index i = 0;
  for (; i + 4 <= count; i += 4) {
    GT_UNROLL
    for (int part = 0; part < 4; ++part) parts[part].add(vector_at(i + part));
  }
  if (i < count) {
    parts[0].add(vector_at(i));
    parts[1].add(vector_at(i + 1));
  }
  parts[0].add(parts[2]);
  parts[1].add(parts[3]);
  parts[0].add(parts[1]);
  return parts[0];
}

// Of `count` contiguous lines that lie `apart`, and zeros for the other lanes.
template <class F, class T>
GT_INLINE Measures<F> measure_lines(const T* first, Index apart, Index count, Index groups) {
  constexpr Index kSide = kLanes<F, float>;
  typename F::Floats squares[kSide];
  typename F::Ints largest[kSide];
  for (Index line = 0; line < kSide; ++line) {
    const Measures<F> parts =
        measure<F>(line < count ? 2 * groups : 0, [&](Index i) __attribute__((always_inline)) {
          return F::load(first + line * apart + i * kSide);
        });
    squares[line] = parts.squares;
    largest[line] = parts.largest;
  }
  transpose(squares);
  transpose(largest);
  Measures<F> lines;
  GT_UNROLL
  for (int part = 0; part < kSide; ++part) lines.add({squares[part], largest[part]});
  return lines;
}

template <class V>
struct LowThenHigh {
  GT_INLINE static constexpr int lane(int i) { return i + i % 2 * kCount<V>; }
};

// Each of the two is multiplied by its factor. Adding 1.5 * 2^23 rounds a float to a whole number,
// and leaves that in its lowest bits.
template <class F, class Factor>
GT_INLINE typename F::Words to_words(typename F::Floats low, Factor low_factor,
                                     typename F::Floats high, Factor high_factor) {
  using Words = typename F::Words;
  using Halves = typename F::Shorts;
  constexpr float kRounder = 0x1.8p23F;
  const Words shifted = bits_as<Words>(fused<F>(high, high_factor, kRounder)) << 16U;
  return bits_as<Words>(shuffle<LowThenHigh<Halves>>(
      bits_as<Halves>(fused<F>(low, low_factor, kRounder)), bits_as<Halves>(shifted),
      std::make_integer_sequence<int, kCount<Halves>>{}));
}

template <class F, class T>
GT_INLINE typename F::Words group_to_words(const T* group, float factor) {
  return to_words<F>(F::load(group), factor, F::load(group + kLanes<F, float>), factor);
}

// Adds to `own` what a crossed tile gets of each line's products with itself, in one group. Each
// lane is a line.
template <class F>
GT_INLINE void add_own_products(typename F::Words& own, const typename F::Words* group) {
  GT_UNROLL
  for (int word = 0; word < kLanes<F, float>; word += 2)
    F::multiply_add_shorts(own, group[word], group[word + 1]);
}

}  // namespace gt::simd

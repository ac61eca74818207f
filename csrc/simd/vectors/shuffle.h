// Moving values between the lanes of vectors of any size.
#pragma once

#include <utility>

#include "simd/vectors/vector.h"

namespace gt::simd {

// Lane i of the result is lane Pick::lane(i) of a and b laid end to end.
template <class Pick, class V, int... kLane>
GT_INLINE V shuffle(V a, V b, std::integer_sequence<int, kLane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::lane(kLane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pick::lane(kLane)...});
#endif
}

template <class V>
constexpr int kCount = sizeof(V) / sizeof(V{}[0]);

// The lanes in 128 bits. Shuffles that stay inside such a group are the cheap ones.
template <class V>
constexpr int kGroup = 16 / sizeof(V{}[0]);

template <class V, int kHalf>
struct Zip {
  GT_INLINE static constexpr int lane(int i) {
    const int within = i % kGroup<V>;
    return i - within + kHalf * kGroup<V> / 2 + within / 2 + (within % 2) * kCount<V>;
  }
};

template <class V, int kRun, int kHalf>
struct Exchange {
  GT_INLINE static constexpr int lane(int i) {
    return (i & kRun) == 0 ? i + kHalf * kRun : i + (kHalf - 1) * kRun + kCount<V>;
  }
};

// Interleaves the low (0) or high (1) half of every group of a and b.
template <int kHalf, class V>
GT_INLINE V zip(V a, V b) {
  return shuffle<Zip<V, kHalf>>(a, b, std::make_integer_sequence<int, kCount<V>>{});
}

// Alternates the even (0) or odd (1) runs of kRun lanes of a and b.
template <int kRun, int kHalf, class V>
GT_INLINE V exchange(V a, V b) {
  return shuffle<Exchange<V, kRun, kHalf>>(a, b, std::make_integer_sequence<int, kCount<V>>{});
}

template <int kFirst>
struct EveryOther {
  GT_INLINE static constexpr int lane(int i) { return 2 * i + kFirst; }
};

// The even (0) or odd (1) lanes of a, and then those of b.
template <int kFirst, class V>
GT_INLINE V every_other(V a, V b) {
  return shuffle<EveryOther<kFirst>>(a, b, std::make_integer_sequence<int, kCount<V>>{});
}

template <class V, int kHalf>
struct Interleave {
  GT_INLINE static constexpr int lane(int i) {
    return (kHalf * kCount<V> + i) / 2 + i % 2 * kCount<V>;
  }
};

// Alternates the lanes in the low (0) or high (1) halves of a and b.
template <int kHalf, class V>
GT_INLINE V interleave(V a, V b) {
  return shuffle<Interleave<V, kHalf>>(a, b, std::make_integer_sequence<int, kCount<V>>{});
}

template <class V>
struct InterleaveHalves {
  GT_INLINE static constexpr int lane(int i) { return i / 2 + i % 2 * kCount<V> / 2; }
};

// Alternates the lanes of one vector's two halves.
template <class V>
GT_INLINE V interleave_halves(V both) {
  return shuffle<InterleaveHalves<V>>(both, both, std::make_integer_sequence<int, kCount<V>>{});
}

// Transposes a square of vectors in place. With half as many rows, each half of them is a square.
template <class V, int kRun = kCount<V> / 2, int kRows = kCount<V>>
GT_INLINE void transpose(V* rows) {
  if constexpr (kRun > 0) {
    // Zipping twice does the last two steps with instructions that x86 has.
    constexpr bool kZips = kGroup<V> == 4 && kRun == 2;
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if constexpr (kZips) {
        if (i % 4 != 0) continue;
        const V low02 = zip<0>(rows[i], rows[i + 2]);
        const V high02 = zip<1>(rows[i], rows[i + 2]);
        const V low13 = zip<0>(rows[i + 1], rows[i + 3]);
        const V high13 = zip<1>(rows[i + 1], rows[i + 3]);
        rows[i] = zip<0>(low02, low13);
        rows[i + 1] = zip<1>(low02, low13);
        rows[i + 2] = zip<0>(high02, high13);
        rows[i + 3] = zip<1>(high02, high13);
      } else if ((i & kRun) == 0) {
        const V even = exchange<kRun, 0>(rows[i], rows[i + kRun]);
        rows[i + kRun] = exchange<kRun, 1>(rows[i], rows[i + kRun]);
        rows[i] = even;
      }
    }
    if constexpr (!kZips) transpose<V, kRun / 2, kRows>(rows);
  }
}

// Adds all groups of a vector into its first.
template <class V, int kRun = kCount<V> / 2>
GT_INLINE V fold_groups(V value) {
  if constexpr (kRun < kGroup<V>) {
    return value;
  } else {
    return fold_groups<V, kRun / 2>(value + exchange<kRun, 1>(value, value));
  }
}

template <class V, int kRun>
struct Partner {
  GT_INLINE static constexpr int lane(int i) { return i ^ kRun; }
};

// Combines all lanes into each. The order of `combine`'s arguments must not matter.
template <class V, int kRun = kCount<V> / 2, class Combine>
GT_INLINE V across_lanes(V value, const Combine& combine) {
  if constexpr (kRun == 0) {
    return value;
  } else {
    const V other =
        shuffle<Partner<V, kRun>>(value, value, std::make_integer_sequence<int, kCount<V>>{});
    return across_lanes<V, kRun / 2>(combine(value, other), combine);
  }
}

// The sum of all lanes, in each.
template <class V>
GT_INLINE V total_of(V value) {
  return across_lanes(value, [](V a, V b) __attribute__((always_inline)) { return a + b; });
}

// In each group, lane i is the sum of that group of of[i], for one group's worth of vectors.
template <class V>
GT_INLINE V totals_in_groups(const V* of) {
  const auto pair = [](V a, V b) { return zip<0>(a, b) + zip<1>(a, b); };
  if constexpr (kGroup<V> == 4) {
    return pair(pair(of[0], of[2]), pair(of[1], of[3]));
  } else {
    return pair(of[0], of[1]);
  }
}

// Lane i of the result is the sum of all lanes of of[i], for as many vectors.
template <class V>
GT_INLINE V totals(const V* of) {
  return fold_groups(totals_in_groups(of));
}

}  // namespace gt::simd

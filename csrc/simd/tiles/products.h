// Inner products: what a tile multiplies with, and how its operands are packed for that. Each has:
//
//   Family            the family's struct, for loading c and storing d
//   Packed, Output    the types of the packed operands, and of d
//   kSteps            steps of k that one instruction takes into each sum
//   kCost, kSpare     that instruction's time, and the registers that a tile must leave free for it
//   kShiftsB          b is multiplied as b + 128, which each packed row's offset makes up for
//   kReversesPairs    the two steps of a pair change places when they are packed
//   broadcast(a)      kSteps of one packed row, in every lane
//   load(packed)      a vector of packed values
//   along_k(b)        the same from a column of b itself
//   multiply_add(sum, a, b)
//   pack_a<A, kGrain>, pack_b<B, kVectors>    for operands of these types
#pragma once

#include "simd/packing/groups.h"
#include "simd/packing/rows.h"

namespace gt::simd {

// The one that any processor has: widen to the accumulator type, then multiply and add.
template <class F, class T>
struct Widening {
  using Family = F;
  using Packed = Acc<T>;
  using Output = T;
  using V = Vec<F, T>;
  static constexpr int kSteps = 1;
  static constexpr double kCost = 1;
  static constexpr int kSpare = 1;
  static constexpr bool kShiftsB = false;
  static constexpr bool kReversesPairs = false;

  GT_INLINE static V broadcast(const Packed* a) { return *a - V{}; }
  template <class B>
  GT_INLINE static V load(const B* b) {
    return F::load(b);
  }
  template <class B>
  GT_INLINE static V along_k(const B* b) {
    return load_widened<F>(b);
  }
  GT_INLINE static void multiply_add(V& sum, V a, V b) { F::multiply_add(sum, a, b); }

  template <class A, int kGrain>
  static constexpr auto pack_a = pack_rows<F, A, kGrain>;
  template <class B, int kVectors>
  static constexpr auto pack_b = pack_panels<F, B, kVectors>;
};

// What those have in common whose instruction takes a group of steps in each lane of 32 bits. P
// derives from this, and adds `multiply_add`.
template <class P, class F, class PackedType, class OutputType>
struct Grouping {  // NOLINT(bugprone-crtp-constructor-accessibility): it is never constructed
  using Family = F;
  using Packed = PackedType;
  using Output = OutputType;
  using Words = typename F::Words;
  static constexpr int kSteps = 4 / sizeof(Packed);
  static constexpr double kCost = 1;
  static constexpr int kSpare = 1;
  static constexpr bool kShiftsB = false;
  static constexpr bool kReversesPairs = false;

  GT_INLINE static Words broadcast(const Packed* a) { return Words{} + read<std::uint32_t>(a); }
  GT_INLINE static Words load(const Packed* packed) { return read<Words>(packed); }
  template <class B>
  GT_INLINE static Words along_k(const B* b) {
    return shifted<P>(load_groups<F, Packed>(b));
  }

  template <class A, int kGrain>
  static constexpr auto pack_a = pack_grouped_rows<P, A, kGrain>;
  template <class B, int kVectors>
  static constexpr auto pack_b = pack_grouped_panels<P, B, kVectors>;
};

// Integers on any processor: widen both to int16, where no product or pair of them can overflow.
template <class F>
struct Shorts : Grouping<Shorts<F>, F, std::int16_t, Int32> {
  using Words = typename F::Words;
  static constexpr double kCost = 1.5;
  static constexpr int kSpare = 2;

  GT_INLINE static void multiply_add(Words& sum, Words a, Words b) {
    F::multiply_add_shorts(sum, a, b);
  }
};

// Integers in fours, where a is of type A. x86's instruction takes one unsigned and one signed
// factor, and Arm's take two alike. So for one type of a, b is made unsigned by adding 128.
template <class F, class A>
struct Quads : Grouping<Quads<F, A>, F, A, Int32> {
  using Words = typename F::Words;
  static constexpr bool kShiftsB = std::is_signed_v<A> == F::kMixesSigns;

  GT_INLINE static void multiply_add(Words& sum, Words a, Words b) {
    F::template multiply_add_quads<A>(sum, a, b);
  }
};

// bfloat16 in pairs. Some processors take as long for that as for two multiply-adds, and others
// only half as long, so the planner is told a cost that keeps both ways in the race.
template <class F>
struct Pairs : Grouping<Pairs<F>, F, BFloat16, BFloat16> {
  using Words = typename F::Words;
  static constexpr double kCost = 1.7;

  GT_INLINE static void multiply_add(typename F::Floats& sum, Words a, Words b) {
    F::multiply_add_pairs(sum, a, b);
  }
};

}  // namespace gt::simd

// Vectors for the instruction set that this file is being compiled for: the only place in the
// kernels that knows one from another. Everything lives in a namespace of that build's own.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "numbers.h"

#define GT_INLINE [[gnu::always_inline]] inline
#ifdef GT_ROLLED  // for checks that need not be fast, and would take many minutes to compile
#define GT_UNROLL
#else
#define GT_UNROLL _Pragma("GCC unroll 32")
#endif

namespace gt::GT_ISA {

// GT_WIDE builds AVX-512's tiles from narrower instructions, to check them on any processor.
#if defined(__AVX512F__) || defined(GT_WIDE)
constexpr const char* kName = "avx512";
constexpr int kBytes = 64;
constexpr int kRegisters = 32;
#elif defined(__AVX2__)
constexpr const char* kName = "avx2";
constexpr int kBytes = 32;
constexpr int kRegisters = 16;
#elif defined(__aarch64__)
constexpr const char* kName = "neon";
constexpr int kBytes = 16;
constexpr int kRegisters = 32;
#else
constexpr const char* kName = "portable";
constexpr int kBytes = 16;
constexpr int kRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(kBytes)));
using Doubles = double __attribute__((vector_size(kBytes)));
using Words = std::uint32_t __attribute__((vector_size(kBytes)));
using HalfWords = std::uint16_t __attribute__((vector_size(kBytes / 2)));

template <class T>
using Vec = std::conditional_t<std::is_same_v<T, double>, Doubles, Floats>;

template <class T>
constexpr Index kLanes = kBytes / sizeof(Acc<T>);

GT_INLINE Index lesser(Index a, Index b) { return a < b ? a : b; }

template <class V>
GT_INLINE V read(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
GT_INLINE void write(void* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

// sum += a * b. A tile uses every register, so the order that it is written in must be kept:
// left to itself, the compiler moves the loads of several steps together and then spills sums.
template <class V>
GT_INLINE void multiply_add(V& sum, V a, V b) {
#ifdef __AVX2__
  V result = sum;
  if constexpr (std::is_same_v<V, Floats>) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
  } else {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
  }
  sum = result;
#else
  sum += a * b;
#endif
}

GT_INLINE Floats load(const float* from) { return read<Floats>(from); }
GT_INLINE Doubles load(const double* from) { return read<Doubles>(from); }
GT_INLINE void store(float* to, Floats value) { write(to, value); }
GT_INLINE void store(double* to, Doubles value) { write(to, value); }

GT_INLINE Floats load(const BFloat16* from) {
#if defined(__AVX512F__)
  const auto words = bits_as<Words>(_mm512_cvtepu16_epi32(read<__m256i>(from)));
#elif defined(__AVX2__)
  const auto words = bits_as<Words>(_mm256_cvtepu16_epi32(read<__m128i>(from)));
#else
  const auto words = __builtin_convertvector(read<HalfWords>(from), Words);
#endif
  return bits_as<Floats>(words << 16U);
}

GT_INLINE void store(BFloat16* to, Floats value) {
  const auto bits = bits_as<Words>(value);
  const Words rounded = (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
  // NOLINTNEXTLINE(misc-redundant-expression): true for NaN
  const Words words = value != value ? Words{} + 0x7fc0U : rounded;
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto both = bits_as<__m256i>(words);
  write(to, _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
#else
  write(to, __builtin_convertvector(words, HalfWords));
#endif
}

GT_INLINE Floats load(const Float16* from) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(read<__m256i>(from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(read<__m128i>(from));
#elif defined(__aarch64__)
  return vcvt_f32_f16(read<float16x4_t>(from));
#else
  Floats value{};
  for (int lane = 0; lane < kLanes<float>; ++lane) value[lane] = widen(from[lane]);
  return value;
#endif
}

GT_INLINE void store(Float16* to, Floats value) {
#if defined(__AVX512F__)
  write(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  write(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  write(to, vcvt_f16_f32(value));
#else
  for (int lane = 0; lane < kLanes<float>; ++lane) to[lane] = to_float16(value[lane]);
#endif
}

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
  static constexpr int lane(int i) {
    const int within = i % kGroup<V>;
    return i - within + kHalf * kGroup<V> / 2 + within / 2 + (within % 2) * kCount<V>;
  }
};

template <class V, int kRun, int kHalf>
struct Exchange {
  static constexpr int lane(int i) {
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

// Widening bfloat16 in order takes AVX2 two instructions a vector. Interleaving it with zeros takes
// one, and leaves two neighbouring vectors with their middle groups swapped.
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(GT_WIDE)
template <class T>
constexpr bool kLoadsPairs = std::is_same_v<T, BFloat16>;

// A zero that is made again wherever it is needed, since a tile has no register to keep one in.
GT_INLINE Floats fresh_zero() {
  Floats zero;
  asm volatile("vpxor %x0, %x0, %x0" : "=x"(zero));
  return zero;
}

GT_INLINE Floats load_of_pair(const BFloat16* pair, bool second, Floats zero) {
  const auto& both = *reinterpret_cast<const char (*)[kBytes]>(pair);
  Floats value;
  if (second) {
    asm volatile("vpunpckhwd %2, %1, %0" : "=x"(value) : "x"(zero), "m"(both));
  } else {
    asm volatile("vpunpcklwd %2, %1, %0" : "=x"(value) : "x"(zero), "m"(both));
  }
  return value;
}
#else
template <class T>
constexpr bool kLoadsPairs = false;
Floats fresh_zero();
Floats load_of_pair(const BFloat16* pair, bool second, Floats zero);
#endif

template <class V>
GT_INLINE void swap_middles(V& low, V& high) {
  const V first = exchange<kGroup<V>, 0>(low, high);
  high = exchange<kGroup<V>, 1>(low, high);
  low = first;
}

// Transposes a square of vectors in place.
template <class V, int kRun = kCount<V> / 2>
GT_INLINE void transpose(V* rows) {
  if constexpr (kRun > 0) {
    // Zipping twice does the last two steps with instructions that x86 has.
    constexpr bool kZips = kGroup<V> == 4 && kRun == 2;
    GT_UNROLL
    for (int i = 0; i < kCount<V>; ++i) {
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
    if constexpr (!kZips) transpose<V, kRun / 2>(rows);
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

// Lane i of the result is the sum of all lanes of of[i], for one group's worth of vectors.
template <class V>
GT_INLINE V totals(const V* of) {
  const auto pair = [](V a, V b) { return zip<0>(a, b) + zip<1>(a, b); };
  if constexpr (kGroup<V> == 4) {
    return fold_groups(pair(pair(of[0], of[2]), pair(of[1], of[3])));
  } else {
    return fold_groups(pair(of[0], of[1]));
  }
}

}  // namespace gt::GT_ISA

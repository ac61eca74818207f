// Vectors of one size, in the compiler's generic terms. A family derives a struct from Vectors,
// adds `kRegisters`, and replaces the functions for which it has better instructions.
//
// The files in this folder are compiled once for each family, with that family's flags. If two
// families emitted a function under one name, the linker would keep either, and a processor could
// be given instructions that it lacks. So every function here is GT_INLINE, or a template on the
// family's struct, which is in an unnamed namespace. From elsewhere they call only static
// functions, and constexpr ones at compile time.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/numbers.h"

#define GT_INLINE [[gnu::always_inline]] inline
#ifdef GT_ROLLED  // for checks that need not be fast, and would take many minutes to compile
#define GT_UNROLL
#else
#define GT_UNROLL _Pragma("GCC unroll 32")
#endif

namespace gt::simd {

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

// Not inlined: each call is dozens of instructions, and a tile has one for each sum.
[[gnu::noinline, maybe_unused]] static void to_float16s(const float* from, Index count,
                                                        Float16* to) {
  for (Index i = 0; i < count; ++i) to[i] = to_float16(from[i]);
}

template <class Element, int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes)]] = Element;
};

template <int kSize>
struct Vectors {
  static constexpr int kBytes = kSize;
  using Floats = typename VectorOf<float, kBytes>::Type;
  using Doubles = typename VectorOf<double, kBytes>::Type;
  using Words = typename VectorOf<std::uint32_t, kBytes>::Type;
  using Ints = typename VectorOf<std::int32_t, kBytes>::Type;
  using Shorts = typename VectorOf<std::int16_t, kBytes>::Type;
  using HalfWords = typename VectorOf<std::uint16_t, kBytes / 2>::Type;

  // Steps along k in the outer tile's loop body. The time to compile a family grows with it.
  static constexpr int kUnroll = 8;
  // Whether the family has `constant_for_two` and `load_of_two`, a faster way to widen two
  // neighbouring vectors of bfloat16. It leaves them as `shuffle_two` would, which `unshuffle_two`
  // undoes.
  static constexpr bool kLoadsTwo = false;
  // Whether it has `multiply_add_from`, in which broadcasting a factor costs no instruction.
  static constexpr bool kBroadcastsFromMemory = false;

  template <class V>
  GT_INLINE static void multiply_add(V& sum, V a, V b) {
    sum += a * b;
  }

  // The same, in one instruction if it can read a factor from memory.
  GT_INLINE static void multiply_add_loaded(Floats& sum, Floats a, const float* b) {
    sum += a * read<Floats>(b);
  }

  // Whether `multiply_add` and `fused` round only once. The reproducible mode needs
  // that, and has no other sum of a product, which the compiler would be free to fuse or not.
  static constexpr bool kFuses = false;

  template <class V>
  GT_INLINE static V fused(V a, V b, V c) {
    return a * b + c;
  }

  // Two pieces of half a vector each.
  GT_INLINE static Floats load_halves(const void* low, const void* high) {
    Floats both;
    std::memcpy(&both, low, kBytes / 2);
    std::memcpy(reinterpret_cast<char*>(&both) + kBytes / 2, high, kBytes / 2);
    return both;
  }

  // Loads widen to the accumulator type, and stores round to nearest even.
  GT_INLINE static Floats load(const float* from) { return read<Floats>(from); }
  GT_INLINE static Doubles load(const double* from) { return read<Doubles>(from); }
  GT_INLINE static void store(float* to, Floats value) { write(to, value); }
  GT_INLINE static void store(double* to, Doubles value) { write(to, value); }

  GT_INLINE static Words load(const Int32* from) { return read<Words>(from); }
  GT_INLINE static void store(Int32* to, Words value) { write(to, value); }

  // Bytes, signed or not, each in a lane of 16 or of 32 bits.
  template <class Byte>
  GT_INLINE static Shorts load_shorts(const Byte* from) {
    return __builtin_convertvector(read<typename VectorOf<Byte, kBytes / 2>::Type>(from), Shorts);
  }

  template <class Byte>
  GT_INLINE static Ints load_ints(const Byte* from) {
    const auto shorts =
        __builtin_convertvector(read<typename VectorOf<Byte, kBytes / 4>::Type>(from),
                                typename VectorOf<std::int16_t, kBytes / 2>::Type);
    return __builtin_convertvector(shorts, Ints);
  }

  // The same four in every group of lanes.
  GT_INLINE static Words broadcast_quad(const void* from) {
    const auto four = read<typename VectorOf<std::uint32_t, 16>::Type>(from);
    Words all{};
    for (int lane = 0; lane < kBytes / 4; ++lane) all[lane] = four[lane % 4];
    return all;
  }

  // The lowest four bits of each lane, less kLess.
  template <int kLess>
  GT_INLINE static Floats low_int4(Ints bits) {
    return __builtin_convertvector((bits & 15) - kLess, Floats);
  }

  // In each lane, the sum of both products of a pair of int16.
  GT_INLINE static Words multiply_shorts(Words a, Words b) {
    const auto low = [](Words pairs) { return bits_as<Ints>(pairs << 16U) >> 16; };
    const auto high = [](Words pairs) { return bits_as<Ints>(pairs) >> 16; };
    return bits_as<Words>(low(a) * low(b) + high(a) * high(b));
  }

  GT_INLINE static void multiply_add_shorts(Words& sum, Words a, Words b) {
    sum += multiply_shorts(a, b);
  }

  // Whether that is one instruction.
  static constexpr bool kAddsAsItMultiplies = false;

  GT_INLINE static Words add_words(Words a, Words b) { return a + b; }
  GT_INLINE static Words add_shorts(Words a, Words b) {
    return bits_as<Words>(bits_as<Shorts>(a) + bits_as<Shorts>(b));
  }
  GT_INLINE static Words broadcast_word(const std::uint32_t* from) { return Words{} + *from; }

  GT_INLINE static Floats square_root(Floats value) {
    for (int lane = 0; lane < kBytes / 4; ++lane) value[lane] = __builtin_sqrtf(value[lane]);
    return value;
  }

  GT_INLINE static Floats load(const BFloat16* from) {
    return bits_as<Floats>(__builtin_convertvector(read<HalfWords>(from), Words) << 16U);
  }

  GT_INLINE static Words rounded_to_bfloat16(Floats value) {
    const auto bits = bits_as<Words>(value);
    const Words rounded = (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
    // NOLINTNEXTLINE(misc-redundant-expression): true for NaN
    return value != value ? Words{} + 0x7fc0U : rounded;
  }

  GT_INLINE static void store(BFloat16* to, Floats value) {
    write(to, __builtin_convertvector(rounded_to_bfloat16(value), HalfWords));
  }

  // `widen`, for all lanes at once.
  GT_INLINE static Floats load(const Float16* from) {
    const auto bits = __builtin_convertvector(read<HalfWords>(from), Words);
    const auto rest = bits_as<Ints>(bits & 0x7fffU);
    const Ints large = (rest << 13) + ((127 - 15) << 23);
    const Ints normal = large | ((rest >= 0x7c00) & 0x7f800000);
    const auto small = bits_as<Ints>(__builtin_convertvector(rest, Floats) * 0x1p-24F);
    return bits_as<Floats>(bits_as<Words>(rest >= 0x0400 ? normal : small) | (bits >> 15U << 31U));
  }

  GT_INLINE static void store(Float16* to, Floats value) {
    float lanes[kBytes / sizeof(float)];
    write(lanes, value);
    to_float16s(lanes, kBytes / sizeof(float), to);
  }
};

// a * b + c, for one value or for vectors, and with any of them a constant for all lanes.
template <class F, class A, class B, class C>
GT_INLINE auto fused(A a, B b, C c) {
  using V = decltype(a * b + c);
  if constexpr (std::is_same_v<V, float> && F::kFuses) {
    return __builtin_fmaf(a, b, c);
  } else if constexpr (std::is_same_v<V, double> && F::kFuses) {
    return __builtin_fma(a, b, c);
  } else if constexpr (std::is_arithmetic_v<V> || std::is_same_v<V, typename F::Words>) {
    return a * b + c;
  } else {
    return F::fused(a - V{}, b - V{}, c - V{});
  }
}

// A vector of the type that T is summed in.
template <class F, class T>
using Vec = typename VectorOf<Acc<T>, F::kBytes>::Type;

template <class F, class T>
constexpr Index kLanes = F::kBytes / sizeof(Acc<T>);

// F::load, for int8 weights too.
template <class F, class T>
GT_INLINE Vec<F, T> load_widened(const T* from) {
  if constexpr (std::is_same_v<T, std::int8_t>) {
    return __builtin_convertvector(F::load_ints(from), typename F::Floats);
  } else {
    return F::load(from);
  }
}

template <class F, class T>
constexpr bool kLoadsTwo = F::kLoadsTwo && std::is_same_v<T, BFloat16>;

}  // namespace gt::simd

// AVX2, with FMA and F16C. The families that extend it share its vectors.
#pragma once

#include "simd/records.h"
#include "simd/vectors/x86.h"

namespace gt::simd {
namespace {

struct Avx2 : AvxVectors<32> {
  static constexpr int kRegisters = 16;

  using Vectors::load;
  using Vectors::store;

  GT_INLINE static Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  GT_INLINE static Doubles fused(Doubles a, Doubles b, Doubles c) {
    return _mm256_fmadd_pd(a, b, c);
  }

  GT_INLINE static Floats load_halves(const void* low, const void* high) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(read<__m128>(low)), read<__m128>(high), 1);
  }

  GT_INLINE static Floats load(const BFloat16* from) {
    return bits_as<Floats>(bits_as<Words>(_mm256_cvtepu16_epi32(read<__m128i>(from))) << 16U);
  }

  GT_INLINE static void store(BFloat16* to, Floats value) {
    const auto both = bits_as<__m256i>(rounded_to_bfloat16(value));
    write(to, _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
  }

  GT_INLINE static Floats load(const Float16* from) { return _mm256_cvtph_ps(read<__m128i>(from)); }

  GT_INLINE static void store(Float16* to, Floats value) {
    write(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }

  // Widening bfloat16 in order takes two instructions a vector. Interleaving it with zeros takes
  // one, and leaves two neighbouring vectors with their middle groups swapped.
  static constexpr bool kLoadsTwo = true;

  GT_INLINE static void shuffle_two(Floats& low, Floats& high) {
    const Floats first = exchange<4, 0>(low, high);
    high = exchange<4, 1>(low, high);
    low = first;
  }
  GT_INLINE static void unshuffle_two(Floats& low, Floats& high) { shuffle_two(low, high); }

  // A zero that is made again wherever it is needed, since a tile has no register to keep one in.
  GT_INLINE static Floats constant_for_two() {
    Floats zero;
    asm volatile("vpxor %x0, %x0, %x0" : "=x"(zero));
    return zero;
  }

  GT_INLINE static Floats load_of_two(const BFloat16* two, bool second, Floats zero) {
    const auto& both = *reinterpret_cast<const char (*)[kBytes]>(two);
    Floats value;
    if (second) {
      asm volatile("vpunpckhwd %2, %1, %0" : "=x"(value) : "x"(zero), "m"(both));
    } else {
      asm volatile("vpunpcklwd %2, %1, %0" : "=x"(value) : "x"(zero), "m"(both));
    }
    return value;
  }
};

}  // namespace

}  // namespace gt::simd

// AVX-512: its parts F, BW, DQ and VL. The families that extend it share its vectors.
#pragma once

#include "simd/records.h"
#include "simd/vectors/x86.h"

namespace gt::simd {
namespace {

struct Avx512 : AvxVectors<64> {
  static constexpr int kRegisters = 32;
  static constexpr int kUnroll = 4;

  using Vectors::load;
  using Vectors::store;

  GT_INLINE static Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  GT_INLINE static Doubles fused(Doubles a, Doubles b, Doubles c) {
    return _mm512_fmadd_pd(a, b, c);
  }

  GT_INLINE static Floats load_halves(const void* low, const void* high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(read<__m256>(low)), read<__m256>(high), 1);
  }

  GT_INLINE static Floats load(const BFloat16* from) {
    return bits_as<Floats>(bits_as<Words>(_mm512_cvtepu16_epi32(read<__m256i>(from))) << 16U);
  }

  GT_INLINE static Floats load(const Float16* from) { return _mm512_cvtph_ps(read<__m256i>(from)); }

  GT_INLINE static void store(Float16* to, Floats value) {
    write(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }

  // Widening bfloat16 in order takes two instructions a vector. The even ones of two vectors' worth
  // take a shift, and the odd ones a mask.
  static constexpr bool kLoadsTwo = true;

  GT_INLINE static Words constant_for_two() { return Words{} + 0xffff0000U; }

  GT_INLINE static Floats load_of_two(const BFloat16* two, bool second, Words upper) {
    const auto& both = *reinterpret_cast<const char (*)[kBytes]>(two);
    Floats value;
    if (second) {
      asm volatile("vpandd %2, %1, %0" : "=v"(value) : "v"(upper), "m"(both));
    } else {
      asm volatile("vpslld $16, %1, %0" : "=v"(value) : "m"(both));
    }
    return value;
  }

  GT_INLINE static void shuffle_two(Floats& low, Floats& high) {
    const Floats even = every_other<0>(low, high);
    high = every_other<1>(low, high);
    low = even;
  }

  GT_INLINE static void unshuffle_two(Floats& even, Floats& odd) {
    const Floats low = interleave<0>(even, odd);
    odd = interleave<1>(even, odd);
    even = low;
  }

  GT_INLINE static Words broadcast_quad(const void* from) {
    Words all;
    asm volatile("vbroadcastf32x4 %1, %0"
                 : "=v"(all)
                 : "m"(*static_cast<const char (*)[16]>(from)));
    return all;
  }

  static constexpr bool kBroadcastsFromMemory = true;

  GT_INLINE static void multiply_add_from(Floats& sum, const float* a, Floats b) {
    Floats result = sum;
    asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(result) : "v"(b), "m"(*a));
    sum = result;
  }

  // A permutation looks only at the lowest four bits of its indices.
  template <int kLess>
  GT_INLINE static Floats low_int4(Ints bits) {
    const Floats values =
        Floats{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} - float{kLess};
    return _mm512_permutexvar_ps(bits_as<__m512i>(bits), values);
  }
};

}  // namespace

}  // namespace gt::simd

// AVX-512: its parts F, BW, DQ and VL. The families that extend it share its vectors.
#pragma once

#include "kernels/simd/records.h"
#include "kernels/simd/x86.h"

namespace gt::simd {
namespace {

struct Avx512 : AvxVectors<64> {
  static constexpr int kRegisters = 32;
  static constexpr int kUnroll = 4;

  using Vectors::load;
  using Vectors::store;

  GT_INLINE static Floats load(const BFloat16* from) {
    return bits_as<Floats>(bits_as<Words>(_mm512_cvtepu16_epi32(read<__m256i>(from))) << 16U);
  }

  GT_INLINE static Floats load(const Float16* from) { return _mm512_cvtph_ps(read<__m256i>(from)); }

  GT_INLINE static void store(Float16* to, Floats value) {
    write(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }

  // A permutation looks only at the lowest four bits of its indices.
  template <int kLess>
  GT_INLINE static Floats low_nibbles(Ints bits) {
    const Floats values =
        Floats{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} - float{kLess};
    return _mm512_permutexvar_ps(bits_as<__m512i>(bits), values);
  }
};

}  // namespace

}  // namespace gt::simd

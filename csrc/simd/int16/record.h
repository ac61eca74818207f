// Filling in a family's two kernels for 16-bit integers: the plain one, and the crossed one.
#pragma once

#include "simd/int16/attention.h"
#include "simd/int16/tile.h"

namespace gt::simd {

template <class S, class T>
constexpr int16::TypedSteps kInt16Steps{pack_int16_rows<S, T>, pack_int16_panel<S, T>,
                                        multiply_int16<S, T>};

template <class S>
constexpr int16::Kernel int16_kernel() {
  using F = typename S::Family;
  // Without VNNI, AVX-512 has only the two ports that float32 keeps as busy.
  const double gain = F::kAddsAsItMultiplies ? 1.8 : F::kBytes < 64 ? 1.5 : 1;
  return {S::kCrossed,
          S::kRows,
          S::kCols,
          S::kSide,
          gain,
          {kInt16Steps<S, float>, kInt16Steps<S, BFloat16>, kInt16Steps<S, Float16>},
          pack_int16_values<S>,
          pack_int16_weights<S>,
          shrink_sums<F>};
}

// Each tile is the largest that leaves registers for its factors.
template <class F, bool kIsWide = (F::kRegisters > 16)>
constexpr int16::Kernel kInt16Kernels[] = {
    int16_kernel<Int16Shape<F, false, kIsWide ? 8 : 6, kIsWide ? 3 : 2>>(),
    int16_kernel<Int16Shape<F, true, kIsWide ? 6 : 4, kIsWide ? 3 : 2>>()};

}  // namespace gt::simd

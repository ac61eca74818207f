// Takes the place of csrc/simd/vectors/x86_dots.h, for a processor that lacks those instructions.
// Each follows the pseudo-code in Intel's manual, bit for bit.
#pragma once

#include <cfenv>
#include <cmath>

#include "simd/vectors/vector.h"

namespace gt::simd {

template <class Words>
[[gnu::noinline]] static Words vpdpbusd(Words sum, Words of_unsigned, Words of_signed) {
  for (unsigned lane = 0; lane < sizeof sum / 4; ++lane) {
    for (unsigned shift = 0; shift < 32; shift += 8) {
      sum[lane] += static_cast<std::uint8_t>(of_unsigned[lane] >> shift) *
                   static_cast<std::int8_t>(of_signed[lane] >> shift);
    }
  }
  return sum;
}

template <class Words>
[[gnu::noinline]] static Words vpdpwssd(Words sum, Words a, Words b) {
  for (unsigned lane = 0; lane < sizeof sum / 4; ++lane) {
    for (const unsigned shift : {0, 16}) {
      sum[lane] +=
          static_cast<std::int16_t>(a[lane] >> shift) * static_cast<std::int16_t>(b[lane] >> shift);
    }
  }
  return sum;
}

// Two fused multiply-adds, that of the upper halves first. They round to nearest whatever the
// thread's mode, and take every denormal for zero, on the way in and on the way out.
template <class Floats, class Words>
[[gnu::noinline]] static Floats vdpbf16ps(Floats sum, Words a, Words b) {
  const auto flushed = [](float value) {
    return std::abs(value) < 0x1p-126F ? std::copysign(0.F, value) : value;
  };
  const int mode = std::fegetround();
  if (mode != FE_TONEAREST) std::fesetround(FE_TONEAREST);
  for (unsigned lane = 0; lane < sizeof sum / 4; ++lane) {
    for (const unsigned shift : {16, 0}) {
      const auto half = [&](Words of) { return flushed(bits_as<float>(of[lane] >> shift << 16U)); };
      const volatile float value = std::fma(half(a), half(b), flushed(sum[lane]));
      sum[lane] = flushed(value);
    }
  }
  if (mode != FE_TONEAREST) std::fesetround(mode);
  return sum;
}

}  // namespace gt::simd

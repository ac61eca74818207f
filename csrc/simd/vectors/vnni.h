// A family's vectors with VNNI, which is the same for AVX2 and for AVX-512.
#pragma once

#include "simd/vectors/x86_dots.h"

namespace gt::simd {

template <class Base>
struct WithVnni : Base {
  using Words = typename Base::Words;
  static constexpr bool kMixesSigns = true;

  template <class A>
  GT_INLINE static void multiply_add_quads(Words& sum, Words a, Words b) {
    sum = std::is_signed_v<A> ? vpdpbusd(sum, b, a) : vpdpbusd(sum, a, b);
  }

  static constexpr bool kAddsAsItMultiplies = true;

  GT_INLINE static void multiply_add_shorts(Words& sum, Words a, Words b) {
    sum = vpdpwssd(sum, a, b);
  }
};

}  // namespace gt::simd

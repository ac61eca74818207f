// x86's instructions that add several products to each lane. They are assembly for the reason that
// x86.h gives, and in a file of their own so that a test can put a software form in its place.
#pragma once

#include "simd/vectors/vector.h"

namespace gt::simd {

// Four products of an unsigned and a signed byte. Nothing saturates.
template <class Words>
GT_INLINE Words vpdpbusd(Words sum, Words of_unsigned, Words of_signed) {
  if constexpr (sizeof(Words) == 64) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(of_unsigned), "v"(of_signed));
  } else {  // without the prefix, it would be encoded for AVX-512
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(of_unsigned), "x"(of_signed));
  }
  return sum;
}

// Two products of int16. Nothing saturates.
template <class Words>
GT_INLINE Words vpdpwssd(Words sum, Words a, Words b) {
  if constexpr (sizeof(Words) == 64) {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  }
  return sum;
}

// Two products of bfloat16.
template <class Floats, class Words>
GT_INLINE Floats vdpbf16ps(Floats sum, Words a, Words b) {
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

}  // namespace gt::simd

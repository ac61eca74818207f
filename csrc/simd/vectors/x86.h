// What the families with AVX have in common.
#pragma once

#include <immintrin.h>

#include "simd/vectors/vector.h"

namespace gt::simd {

template <int kSize>
struct AvxVectors : Vectors<kSize> {
  static constexpr bool kFuses = true;

  // A tile uses every register, so the order that it is written in must be kept. Given an
  // intrinsic, the compiler moves the loads of several steps together and then spills sums.
  template <class V>
  GT_INLINE static void multiply_add(V& sum, V a, V b) {
    V result = sum;
    if constexpr (sizeof a[0] == sizeof(float)) {
      asm volatile("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
    } else {
      asm volatile("vfmadd231pd %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
    }
    sum = result;
  }

  template <class V>
  GT_INLINE static void multiply_add_loaded(V& sum, V a, const float* b) {
    V result = sum;
    asm volatile("vfmadd231ps %2, %1, %0"
                 : "+v"(result)
                 : "v"(a), "m"(*reinterpret_cast<const char (*)[kSize]>(b)));
    sum = result;
  }

  template <class V>
  GT_INLINE static void multiply_add_shorts(V& sum, V a, V b) {
    V result = sum;
    V products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(result), "=&v"(products)
                 : "v"(a), "v"(b));
    sum = result;
  }

  template <class V>
  GT_INLINE static V multiply_shorts(V a, V b) {
    V products;
    asm volatile("vpmaddwd %2, %1, %0" : "=v"(products) : "v"(a), "v"(b));
    return products;
  }

  template <class V>
  GT_INLINE static V add_words(V sum, V more) {
    asm volatile("vpaddd %1, %0, %0" : "+v"(sum) : "v"(more));
    return sum;
  }

  template <class V>
  GT_INLINE static V add_shorts(V a, V b) {
    V sums;
    asm volatile("vpaddw %2, %1, %0" : "=v"(sums) : "v"(a), "v"(b));
    return sums;
  }

  GT_INLINE static auto broadcast_word(const std::uint32_t* from) {
    typename Vectors<kSize>::Words all;
    asm volatile("vpbroadcastd %1, %0" : "=v"(all) : "m"(*from));
    return all;
  }

  template <class V>
  GT_INLINE static V square_root(V value) {
    asm("vsqrtps %0, %0" : "+v"(value));
    return value;
  }

  // The compiler would widen bytes half a vector at a time.
  template <class Byte>
  GT_INLINE static auto load_shorts(const Byte* from) {
    const auto& bytes = *reinterpret_cast<const char (*)[kSize / 2]>(from);
    typename Vectors<kSize>::Shorts value;
    if constexpr (std::is_signed_v<Byte>) {
      asm volatile("vpmovsxbw %1, %0" : "=v"(value) : "m"(bytes));
    } else {
      asm volatile("vpmovzxbw %1, %0" : "=v"(value) : "m"(bytes));
    }
    return value;
  }

  template <class Byte>
  GT_INLINE static auto load_ints(const Byte* from) {
    const auto& bytes = *reinterpret_cast<const char (*)[kSize / 4]>(from);
    typename Vectors<kSize>::Ints value;
    if constexpr (std::is_signed_v<Byte>) {
      asm volatile("vpmovsxbd %1, %0" : "=v"(value) : "m"(bytes));
    } else {
      asm volatile("vpmovzxbd %1, %0" : "=v"(value) : "m"(bytes));
    }
    return value;
  }
};

}  // namespace gt::simd

// The 16-bit floating-point types, one value at a time. Narrowing rounds to nearest even.
//
// The functions are static because files compiled for different instruction sets include this
// one, and the linker must not pick one file's copy for the others.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/types.h"

namespace gt {

struct BFloat16 {
  std::uint16_t bits;
};

struct Float16 {
  std::uint16_t bits;
};

// An int32 without its sign, so that overflow wraps around.
using Int32 = std::uint32_t;

// What T is summed in. That is float for an int8 too, as long as it is a weight with a scale.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double> || std::is_same_v<T, Int32>, T, float>;

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, BFloat16>       ? DType::bfloat16
                           : std::is_same_v<T, Float16>      ? DType::float16
                           : std::is_same_v<T, double>       ? DType::float64
                           : std::is_same_v<T, std::int8_t>  ? DType::int8
                           : std::is_same_v<T, std::uint8_t> ? DType::uint8
                           : std::is_same_v<T, std::int16_t> ? DType::int16
                           : std::is_same_v<T, Int32>        ? DType::int32
                                                             : DType::float32;

template <class To, class From>
static inline To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, static_cast<const void*>(&from), sizeof to);
  return to;
}

static inline float widen(float value) { return value; }
static inline double widen(double value) { return value; }
static inline Int32 widen(Int32 value) { return value; }
static inline float widen(std::int8_t value) { return value; }
static inline float widen(BFloat16 value) {
  return bits_as<float>(std::uint32_t{value.bits} << 16U);
}

static inline float widen(Float16 value) {
  const std::uint32_t sign = (value.bits & 0x8000U) << 16U;
  const std::uint32_t rest = value.bits & 0x7fffU;
  if (rest >= 0x7c00U) return bits_as<float>(sign | 0x7f800000U | (rest << 13U));
  if (rest >= 0x0400U) return bits_as<float>(sign | ((rest << 13U) + ((127U - 15U) << 23U)));
  return bits_as<float>(sign | bits_as<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F));
}

static inline BFloat16 to_bfloat16(float value) {
  const auto bits = bits_as<std::uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return {0x7fc0};
  return {static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U)};
}

static inline Float16 to_float16(float value) {
  const auto bits = bits_as<std::uint32_t>(value);
  const std::uint32_t size = bits & 0x7fffffffU;
  std::uint32_t rest = 0;
  if (size >= 0x47800000U) {  // 65536 and up, infinity, NaN
    rest = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
  } else if (size < 0x38800000U) {  // subnormal: adding 0.5 leaves units of 2^-24 in the mantissa
    rest = bits_as<std::uint32_t>(bits_as<float>(size) + 0.5F) & 0xffffU;
  } else {
    rest = (size - ((127U - 15U) << 23U) + 0xfffU + ((size >> 13U) & 1U)) >> 13U;
  }
  return {static_cast<std::uint16_t>(((bits >> 16U) & 0x8000U) | rest)};
}

template <class T>
static inline T narrow(Acc<T> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return to_bfloat16(value);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return to_float16(value);
  } else {
    return value;
  }
}

// Calls `body` with a value of the C++ type that `dtype` names, which is no float8 and no integer.
template <class Body>
static inline auto with_type(DType dtype, const Body& body) {
  if (dtype == DType::bfloat16) return body(BFloat16{});
  if (dtype == DType::float16) return body(Float16{});
  if (dtype == DType::float64) return body(double{});
  return body(float{});
}

// A well-mixed function of `index`, in [-1, 1).
static inline double noise(std::uint64_t index) {
  std::uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 32U)) * 0xd6e8feb86659fd93U;
  return static_cast<double>(static_cast<std::int64_t>(bits)) * 0x1p-63;
}

}  // namespace gt

// The types of sizes and of elements.
#pragma once

#include <cstdint>

namespace gt {

using Index = std::int64_t;

enum class DType : std::uint8_t {
  float32,
  bfloat16,
  float16,
  float64,
  // For GPUs only.
  float8_e4m3fn,
  float8_e5m2,
  // For the CPU only.
  int8,
  uint8,
  int16,
  int32
};

constexpr Index size_of(DType dtype) {
  constexpr std::uint64_t kSizes = 0x4211118224;  // a digit for each type, the first one last
  return static_cast<Index>((kSizes >> (4U * static_cast<unsigned>(dtype))) & 15U);
}

constexpr bool is_integer(DType dtype) { return dtype >= DType::int8; }

// The type that sums are kept in.
constexpr DType accumulator_of(DType dtype) {
  if (is_integer(dtype)) return DType::int32;
  return dtype == DType::float64 ? DType::float64 : DType::float32;
}

constexpr Index ceil_div(Index value, Index unit) { return (value + unit - 1) / unit; }
constexpr Index round_up(Index value, Index unit) { return ceil_div(value, unit) * unit; }

}  // namespace gt

// One matrix multiply, as every part of the native code sees it: d = alpha * a @ b + beta * c.
//
// Everything is in PyTorch's row-major terms, and strides count elements. With beta == 0, c is
// never read. c may be d itself; no other operand may overlap d.
//
// A quantized multiply has no batch, no scalars and no addend, and is one of three:
//   int8 or uint8   b is int8, and d is int32. A sum that overflows wraps around.
//   int8 weights    b is int8, and c has a scale for each of its columns, by which d is multiplied.
//   int4 weights    `int4` stands for b, of which only the strides are set.
#pragma once

#include <cstdint>

#include "common/problem.h"
#include "common/view.h"
#include "simd/weights.h"

namespace gt {

constexpr Index kLargestSize = Index{1} << 30;  // that a program's call may have
constexpr int kMostGpus = 64;
constexpr int kFullAlignment = 16;  // in bytes: no GPU kernel asks for more

// The largest power of two, up to kFullAlignment, that divides `bytes`.
constexpr int alignment_of(Index bytes) {
  bytes |= kFullAlignment;
  return static_cast<int>(bytes & -bytes);
}

enum class Scaling : std::uint8_t { none, tensor, row };

// What only a multiply on a GPU has.
struct OnGpu {
  DType b_dtype = DType::float32;
  DType out_dtype = DType::float32;
  Scaling scaling = Scaling::none;
  bool tf32 = false;
  bool accumulates = false;                 // c is d itself, and no bias
  std::uint8_t alignment = kFullAlignment;  // that all addresses have
  const void* a_scale = nullptr;
  const void* b_scale = nullptr;
};

struct Gemm : ProblemOf<Op::gemm> {
  Index batch = 1;
  Index m = 0;
  Index n = 0;
  Index k = 0;
  View a{};  // [batch, m, k]
  View b{};  // [batch, k, n]
  View c{};  // [batch, m, n]; a bias has a row stride of 0
  View d{};  // [batch, m, n]
  double alpha = 1;
  double beta = 0;
  OnGpu gpu{};
  // It is a call of mv or addmv, for which PyTorch has kernels of its own. Then n is 1, and a bias
  // has an element for each row.
  bool is_mv = false;
  Weights weights = Weights::floats;
  Int4Weights int4{};

  enum Axis : std::uint8_t { kBatch, kM, kN, kK };
  [[nodiscard]] Axes axes() const { return {batch, m, n, k}; }

  [[nodiscard]] bool is_quantized() const {
    return weights != Weights::floats || is_integer(dtype);
  }
  [[nodiscard]] bool has_bias() const { return beta != 0 && !gpu.accumulates; }
  [[nodiscard]] bool reads_c() const { return beta != 0 || weights == Weights::int8; }

  // Integers are exact in any order.
  [[nodiscard]] bool keeps_order() const { return reproducible && !is_integer(dtype); }
  // F.linear adds its bias in a step of its own for some strides, and must give the same bits then.
  [[nodiscard]] bool rounds_product() const {
    return reproducible && beta != 0 && size_of(dtype) == 2;
  }

  // On the CPU. The first is no use for int4 weights.
  [[nodiscard]] DType b_dtype() const { return is_quantized() ? DType::int8 : dtype; }
  [[nodiscard]] DType d_dtype() const { return is_integer(dtype) ? DType::int32 : dtype; }

  // On a GPU.
  [[nodiscard]] DType bias_dtype() const {
    if (gpu.scaling == Scaling::none) return gpu.out_dtype;
    return gpu.out_dtype == DType::float16 ? DType::float16 : DType::bfloat16;
  }

  [[nodiscard]] double flops() const {
    return 2 * static_cast<double>(batch * m) * static_cast<double>(n) * static_cast<double>(k);
  }

  // The same product with the operands swapped: d' = b' @ a'. It must not be quantized.
  [[nodiscard]] Gemm swapped() const {
    Gemm gemm{{dtype, reproducible}, batch, n, m, k, b.transposed(), a.transposed()};
    gemm.precision_high = precision_high;
    gemm.c = c.transposed();
    gemm.d = d.transposed();
    gemm.alpha = alpha;
    gemm.beta = beta;
    return gemm;
  }
};

}  // namespace gt

// Which matrix multiplies share a bucket. The sizes that vary from call to call (tokens; everything
// in a batched call) are rounded up to a power of two. On a GPU only the tokens of a single
// multiply are rounded, and a bucket has one set of strides.
#pragma once

#include <array>
#include <optional>

#include "common/operator.h"
#include "ops/gemm/problem.h"

namespace gt {

// 0 by rows, 1 by columns, plus 2 if one matrix serves the whole batch.
[[gnu::always_inline]] inline std::optional<Index> layout_of(const View& view, Index batch,
                                                             Index rows, Index cols) {
  const Index shared = batch > 1 && view.batch == 0 ? 2 : 0;
  if (view.is_by_rows(rows, cols)) return shared;
  if (view.transposed().is_by_rows(cols, rows)) return shared + 1;
  return std::nullopt;
}

// Always negative, which no key for the CPU is. The strides are only hashed: a rule compares them.
inline Index gpu_key(const Gemm& gemm, const Mode& mode) {
  std::uint64_t key = 0;
  const auto mix = [&](const View& view, Index rows, Index cols) {
    for (const auto& [size, stride] :
         {std::pair{gemm.batch, view.batch}, {rows, view.row}, {cols, view.col}}) {
      key = (key + (size > 1 ? stride : 0)) * 0x9e3779b97f4a7c15U;
    }
  };
  mix(gemm.a, gemm.m, gemm.k);
  mix(gemm.b, gemm.k, gemm.n);
  mix(gemm.d, gemm.m, gemm.n);
  key >>= 32U;
  const auto add = [&](auto value, int values) { key = key * values + static_cast<int>(value); };
  for (const DType dtype : {gemm.dtype, gemm.gpu.b_dtype, gemm.gpu.out_dtype}) add(dtype, 8);
  for (const bool flag :
       {gemm.has_bias(), gemm.gpu.tf32, mode.fast_accumulation, mode.prefers_lt}) {
    add(flag, 2);
  }
  add(gemm.gpu.scaling, 4);
  add(gemm.gpu.alignment - 1, kFullAlignment);
  add(mode.reduction, 4);
  add(mode.gpu, kMostGpus);
  return -1 - static_cast<Index>(key);
}

[[gnu::always_inline]] inline std::optional<Bucket> gemm_bucket(const Gemm& gemm, const Mode& mode,
                                                                bool wide) {
  const auto a = layout_of(gemm.a, gemm.batch, gemm.m, gemm.k);
  const auto b = layout_of(gemm.b, gemm.batch, gemm.k, gemm.n);
  const auto d = layout_of(gemm.d, gemm.batch, gemm.m, gemm.n);
  if (!a || !b || !d) return std::nullopt;
  // Tokens are rows, except in a weight's gradient, where a is by columns and they are summed over.
  const int tokens = *a == 1 ? Gemm::kK : Gemm::kM;
  wide = wide && gemm.weights != Weights::int4;  // whose n and k cannot be just any size
  Bucket bucket = exact_bucket(gemm);
  auto& [key, low] = bucket;
  if (mode.gpu >= 0) {
    if (*d != 0) return std::nullopt;
    key.rest = gpu_key(gemm, mode);
    // Only a number of lines may vary: no stride depends on it, and so no alignment.
    if (gemm.batch == 1 && (*a == 0 || *b == 0)) widen(bucket, tokens);
    return bucket;
  }
  bool exact = false;
#pragma GCC unroll 4
  for (int axis = Gemm::kBatch; axis <= Gemm::kK; ++axis) {
    if (wide || gemm.batch > 1 || axis == tokens) {
      widen(bucket, axis);
    } else if (low[axis] > 2) {
      exact = true;
    }
  }
  key.rest = mode.threads;
  for (const bool flag :
       {exact, gemm.beta != 0, mode.onednn, mode.reproducible, mode.precision_high, gemm.is_mv})
    key.add(flag, 2);
  for (const Index layout : {*a, *b, *d}) key.add(layout, 4);
  key.add(gemm.dtype, 16);
  key.add(gemm.weights, 4);
  key.add(gemm.int4.group, 512);
  key.add(mode.precision, 4);
  return bucket;
}

}  // namespace gt

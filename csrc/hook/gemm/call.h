// From an operator's call to a Gemm, on any device.
#pragma once

#include <cmath>
#include <optional>
#include <tuple>

#include "hook/tensors.h"
#include "ops/gemm/problem.h"
#include "routing/api.h"

namespace gt {

using at::Scalar;

// out = beta * addend + alpha * a @ b, on tensors of `dims` dimensions.
struct Call {
  int dims;
  const Tensor& a;
  const Tensor& b;
  const Tensor* out = nullptr;
  const Tensor* addend = nullptr;
  const Scalar* beta = nullptr;
  const Scalar* alpha = nullptr;
  std::optional<at::ScalarType> out_type{};
  bool scaled = false;  // a float8 multiply, which the rest is for
  std::optional<Scaling> stated_scaling{};
  const Tensor* a_scale = nullptr;
  const Tensor* b_scale = nullptr;
  bool fast_accumulation = false;
};

// The tensor as [batch, rows, cols], if it has that shape or, with `broadcast`, expands to it.
inline bool view_as(const Tensor& tensor, int dims, std::array<Index, 3> shape, bool broadcast,
                    View& view) {
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  const int given = static_cast<int>(sizes.size());
  const auto fits = [&](int place, Index& stride) {
    const int axis = given - 3 + place;
    const bool spans = axis >= 0 && sizes[axis] == shape[place];
    stride = spans ? strides[axis] : 0;
    return spans || axis < 0 || (broadcast && sizes[axis] == 1);
  };
  return (given == dims || (given < dims && broadcast)) && fits(0, view.batch) &&
         fits(1, view.row) && fits(2, view.col);
}

// PyTorch refuses a scalar that overflows the tensors' type, so the limit is float16's.
inline bool read_scalar(const Scalar* scalar, double& value) {
  if (scalar->isComplex() || scalar->isSymbolic()) return false;
  value = scalar->toDouble();
  return std::abs(value) <= 65504 && (value == 0 || std::abs(value) > 1e-30);
}

inline bool read_scalars(const Call& call, Gemm& gemm) {
  return read_scalar(call.alpha, gemm.alpha) && read_scalar(call.beta, gemm.beta) &&
         gemm.alpha != 0;
}

// Finds the call's type, or says why its tensors are not ours, whatever their sizes.
inline std::optional<Bypass> refusal_of_tensors(const Call& call, at::Device device, DType& found) {
  const bool mixed = call.scaled || call.out_type;  // a GPU checks their other types itself
  for (const Tensor* tensor : {&call.a, &call.b, call.addend, call.out}) {
    if (tensor == nullptr) continue;
    if (!tensor->defined() || tensor->numel() == 0) return Bypass::shape;
    if (!mixed && tensor->scalar_type() != call.a.scalar_type()) return Bypass::dtype;
    if (!is_ordinary(*tensor, device)) return Bypass::layout;
  }
  const auto dtype = dtype_of(call.a.scalar_type());
  if (!dtype || (size_of(*dtype) == 1) != call.scaled) return Bypass::dtype;
  found = *dtype;
  return std::nullopt;
}

// Fills in a new Gemm, all but its addresses, or says why the call is not ours.
[[gnu::flatten]] inline std::optional<Bypass> describe(const Call& call, at::Device device,
                                                       Gemm& gemm) {
  if (const auto reason = refusal_of_tensors(call, device, gemm.dtype)) return reason;
  const int dims = call.dims;
  if (call.a.dim() != dims || call.b.dim() != dims) return Bypass::shape;
  const auto sizes = call.a.sizes();
  const Index batch = dims == 3 ? sizes[0] : 1;
  const Index m = sizes[dims - 2];
  const Index k = sizes[dims - 1];
  const Index n = call.b.sizes()[dims - 1];
  if (std::max({batch, m, n, k}) > kLargestSize) return Bypass::shape;
  std::tie(gemm.batch, gemm.m, gemm.n, gemm.k) = std::tie(batch, m, n, k);
  gemm.d = {nullptr, m * n, n, 1};
  if (!view_as(call.a, dims, {batch, m, k}, false, gemm.a) ||
      !view_as(call.b, dims, {batch, k, n}, false, gemm.b) ||
      (call.out != nullptr && !view_as(*call.out, dims, {batch, m, n}, false, gemm.d))) {
    return Bypass::shape;
  }
  if (call.out != nullptr && !call.out->is_non_overlapping_and_dense() && batch > 1 &&
      gemm.d.batch < gemm.d.extent(1, m, n)) {
    return Bypass::overlap;
  }
  if (call.addend == nullptr) return std::nullopt;
  if (!view_as(*call.addend, dims, {batch, m, n}, true, gemm.c)) return Bypass::shape;
  if (!read_scalars(call, gemm)) return Bypass::scalars;
  // Tuning adds an addend that runs along the output's rows; another would be far slower.
  if (!gemm.reproducible && gemm.beta != 0 && n > 1 && gemm.c.col != 1) return Bypass::layout;
  return std::nullopt;
}

// Fills in the addresses. False if the output shares memory with itself, or with anything but the
// addend itself.
inline bool locate(const Call& call, const Tensor& out, Gemm& gemm) {
  if (gemm.d.may_overlap_itself(gemm.m, gemm.n)) return false;
  gemm.d.data = out.mutable_data_ptr();
  const auto apart = [&](const Tensor& tensor, View& view, Index rows, Index cols) {
    view.data = address_of(tensor);
    const auto* in = static_cast<const char*>(view.data);
    const auto* to = static_cast<const char*>(gemm.d.data);
    return in + view.extent(gemm.batch, rows, cols) * tensor.element_size() <= to ||
           to + gemm.d.extent(gemm.batch, gemm.m, gemm.n) * out.element_size() <= in;
  };
  if (!apart(call.a, gemm.a, gemm.m, gemm.k) || !apart(call.b, gemm.b, gemm.k, gemm.n))
    return false;
  return call.addend == nullptr || apart(*call.addend, gemm.c, gemm.m, gemm.n) ||
         (gemm.c.data == gemm.d.data && call.addend->sizes() == out.sizes() &&
          call.addend->strides() == out.strides());
}

}  // namespace gt

// What every adapter asks of a tensor.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "routing/api.h"

namespace gt {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;
using Sizes = std::array<Index, 4>;  // or strides, of a tensor

inline std::optional<DType> dtype_of(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return DType::float32;
    case at::kBFloat16:
      return DType::bfloat16;
    case at::kHalf:
      return DType::float16;
    case at::kDouble:
      return DType::float64;
    case at::kFloat8_e4m3fn:
      return DType::float8_e4m3fn;
    case at::kFloat8_e5m2:
      return DType::float8_e5m2;
    default:
      return std::nullopt;
  }
}

// Whether the tensor is nothing but its elements in that device's memory.
template <class T>
bool is_ordinary(const T& tensor, at::Device device) {
  constexpr c10::DispatchKeySet kSpecial{c10::DispatchKey::Negative, c10::DispatchKey::ZeroTensor,
                                         c10::DispatchKey::Python, c10::DispatchKey::Functionalize};
  if constexpr (requires { tensor.has_names(); }) {
    if (tensor.has_names()) return false;
  }
  return tensor.device() == device && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.key_set().has_any(kSpecial) && tensor.has_storage() &&
         tensor.storage().nbytes() > 0;
}

// Why it is not an ordinary tensor on the CPU of these sizes and this type.
inline std::optional<Bypass> refusal_of(const Tensor& tensor, at::IntArrayRef sizes,
                                        at::ScalarType type, bool contiguous = false) {
  if (!tensor.defined() || tensor.numel() == 0) return Bypass::shape;
  if (!is_ordinary(tensor, at::kCPU)) return Bypass::layout;
  if (tensor.scalar_type() != type) return Bypass::dtype;
  if (tensor.sizes() != sizes) return Bypass::shape;
  if (contiguous && !tensor.is_contiguous()) return Bypass::layout;
  return std::nullopt;
}

// A problem's addresses are all writable, though no kernel writes to an input.
inline void* address_of(const Tensor& input) { return const_cast<void*>(input.const_data_ptr()); }

}  // namespace gt

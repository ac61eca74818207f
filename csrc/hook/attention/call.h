// From the tensors of torch's fused attention to an Attention.
#pragma once

#include <cmath>

#include "hook/tensors.h"
#include "ops/attention/problem.h"
#include "routing/api.h"

namespace gt {

// What the forward and the backward operator both take.
struct AttentionCall {
  const Tensor& query;
  const Tensor& key;
  const Tensor& value;
  double dropout;
  bool causal;
  const MaybeTensor& mask;
  std::optional<double> scale;
};

inline bool has_contiguous_rows(const Tensor& tensor) {
  return tensor.sizes().back() == 1 || tensor.strides().back() == 1;
}

// Of a tensor whose first three dimensions are the batch, the heads and the rows.
inline Heads heads_of(const Tensor& tensor) {
  const auto strides = tensor.strides();
  return {address_of(tensor), strides[0], strides[1], strides[2]};
}

// A boolean mask has become an additive one by the time it is here.
inline std::optional<Bypass> describe_mask(const Tensor& mask, Attention& to) {
  if (!mask.defined() || mask.numel() == 0) return Bypass::shape;
  if (!is_ordinary(mask, at::kCPU)) return Bypass::layout;
  const auto dtype = dtype_of(mask.scalar_type());
  if (!dtype || (dtype != to.dtype && dtype != DType::float32)) return Bypass::dtype;
  if (mask.dim() != 2 && mask.dim() != 4) return Bypass::shape;
  const Sizes full{to.batch, to.heads, to.queries, to.keys};
  Sizes strides{};
  for (Index axis = 0, place = 4 - mask.dim(); place < 4; ++axis, ++place) {
    if (mask.sizes()[axis] == 1) continue;
    if (mask.sizes()[axis] != full[place]) return Bypass::shape;
    strides[place] = mask.strides()[axis];
  }
  if (strides[3] > 1) return Bypass::layout;
  to.masking = strides[2] == 0 ? Masking::keys : Masking::full;
  if (strides[3] == 0 && to.keys > 1) to.masking = Masking::queries;
  to.mask_dtype = *dtype;
  to.mask = {const_cast<void*>(mask.const_data_ptr()), strides[0], strides[1], strides[2]};
  return std::nullopt;
}

// Fills in all that the call gives, or says why it is not ours.
inline std::optional<Bypass> describe(const AttentionCall& call, Attention& to) {
  for (const Tensor* tensor : {&call.query, &call.key}) {
    if (!tensor->defined() || tensor->is_nested() || tensor->dim() != 4) return Bypass::shape;
  }
  const at::ScalarType type = call.query.scalar_type();
  const auto dtype = dtype_of(type);
  if (!dtype || *dtype > DType::float16) return Bypass::dtype;
  const auto sizes = call.query.sizes();
  const Sizes of_keys{sizes[0], call.key.sizes()[1], call.key.sizes()[2], sizes[3]};
  using Wanted = std::pair<const Tensor*, at::IntArrayRef>;
  for (const auto& [tensor, wanted] :
       {Wanted{&call.query, sizes}, Wanted{&call.key, of_keys}, Wanted{&call.value, of_keys}}) {
    if (const auto reason = refusal_of(*tensor, wanted, type)) return reason;
    if (!has_contiguous_rows(*tensor)) return Bypass::layout;
  }
  to = {{*dtype}, sizes[0], sizes[2], of_keys[2], sizes[3], sizes[1], of_keys[1]};
  if (to.heads % to.kv_heads != 0 || to.heads > kMostHeads || to.head_size > kLargestHead ||
      std::max({to.batch, to.queries, to.keys}) > kMostTokens) {
    return Bypass::shape;
  }
  to.causal = call.causal;
  to.scale = call.scale.value_or(1 / std::sqrt(static_cast<double>(to.head_size)));
  // PyTorch scales the -inf that `causal` writes, so there a scale of 0 or less gives NaN.
  const auto scale = static_cast<float>(to.scale);
  if (call.dropout != 0 || !std::isfinite(scale) || (to.causal && !(scale > 0))) {
    return Bypass::scalars;
  }
  to.query = heads_of(call.query);
  to.key = heads_of(call.key);
  to.value = heads_of(call.value);
  return call.mask ? describe_mask(*call.mask, to) : std::nullopt;
}

}  // namespace gt

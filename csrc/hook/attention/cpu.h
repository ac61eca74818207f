// The fused attention that F.scaled_dot_product_attention runs on the CPU, forward and backward.
// Outputs have the strides that PyTorch gives them.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward_cpu_dispatch.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_cpu_dispatch.h>
#include <ATen/ops/empty_like_native.h>

#include "hook/attention/call.h"
#include "hook/override.h"
#include "hook/route.h"

namespace gt {

struct CpuAttention : OnCpu {
  template <class Previous>
  static auto run(const Api& api, const Previous& previous, const Tensor* /*out*/,
                  const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                  bool causal, const MaybeTensor& mask, std::optional<double> scale) {
    Attention call;
    if (const auto reason = describe({query, key, value, dropout, causal, mask, scale}, call)) {
      api.bypassed(*reason);
      return previous();
    }
    const auto tuned = [&](const Route& route, int threads) -> std::optional<decltype(previous())> {
      Tensor out = at::native::empty_like(query, query.scalar_type(), at::kStrided, query.device());
      Tensor logsumexp = at::detail::empty_strided_cpu(
          {call.batch, call.heads, call.m}, {call.m * call.heads, 1, call.heads}, at::kFloat);
      call.out = heads_of(out);
      call.logsumexp = heads_of(logsumexp);
      if (!has_contiguous_rows(out)) {
        api.bypassed(Bypass::layout);
      } else if (api.run(route, call, threads)) {
        return std::tuple{std::move(out), std::move(logsumexp)};
      }
      return std::nullopt;
    };
    return run_on_cpu(api, call, tuned, previous);
  }

  template <class Previous>
  static auto run(const Api& api, const Previous& previous, const Tensor* /*out*/,
                  const Tensor& grad_out, const Tensor& query, const Tensor& key,
                  const Tensor& value, const Tensor& out, const Tensor& logsumexp, double dropout,
                  bool causal, const MaybeTensor& mask, std::optional<double> scale) {
    Attention call;
    // Autograd passes an undefined tensor where the forward call had no mask.
    const MaybeTensor none;
    const MaybeTensor& real_mask = mask && mask->defined() ? mask : none;
    auto reason = describe({query, key, value, dropout, causal, real_mask, scale}, call);
    if (!reason) reason = refusal_of(grad_out, query.sizes(), query.scalar_type());
    if (!reason) reason = refusal_of(out, query.sizes(), query.scalar_type());
    if (!reason) reason = refusal_of(logsumexp, query.sizes().slice(0, 3), at::kFloat);
    if (!reason && !has_contiguous_rows(out)) reason = Bypass::layout;
    if (!reason && api.is_reproducible()) reason = Bypass::no_fixed_order;
    if (reason) {
      api.bypassed(*reason);
      return previous();
    }
    call.backward = true;
    const auto tuned = [&](const Route& route, int threads) -> std::optional<decltype(previous())> {
      // The gradient of a sum, for one, has no strides at all.
      const Tensor by_rows = has_contiguous_rows(grad_out) ? grad_out : grad_out.contiguous();
      call.grad_out = heads_of(by_rows);
      call.out = heads_of(out);
      call.logsumexp = heads_of(logsumexp);
      std::tuple grads{gradient_of(query, call.grad_query), gradient_of(key, call.grad_key),
                       gradient_of(value, call.grad_value)};
      if (api.run(route, call, threads)) return grads;
      return std::nullopt;
    };
    return run_on_cpu(api, call, tuned, previous);
  }

  static void list(Overloads& all) {
    const std::string name = "_scaled_dot_product_flash_attention_for_cpu";
    Override<CpuAttention, at::cpu::_scaled_dot_product_flash_attention_for_cpu>::list(all, name,
                                                                                       "");
    Override<CpuAttention, at::cpu::_scaled_dot_product_flash_attention_for_cpu_backward>::list(
        all, name + "_backward", "");
  }

 private:
  static Tensor gradient_of(const Tensor& input, Heads& view) {
    const auto sizes = input.sizes();
    const Index token = sizes[1] * sizes[3];
    Tensor gradient = at::detail::empty_strided_cpu(sizes, {sizes[2] * token, sizes[3], token, 1},
                                                    input.scalar_type());
    view = heads_of(gradient);
    return gradient;
  }
};

}  // namespace gt

// Convolutions on the CPU, forward and backward. Outputs have the strides that PyTorch gives them.
//
// The hook is on `_convolution`, which `convolution` calls. That is the one that torch.jit.trace
// records, and that a traced model calls.
#pragma once

#include <ATen/ops/_convolution_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/convolution_backward_compositeexplicitautograd_dispatch.h>

#include "hook/conv/call.h"
#include "hook/override.h"
#include "hook/route.h"

namespace gt {

struct CpuConv : OnCpu {
  // PyTorch has one kernel for all devices, which chooses among many. So ours sees their calls too.
  static constexpr const char* kStockFile = "RegisterCompositeExplicitAutograd";

  // The reproducible mode counts a GPU's.
  template <class... Others>
  static bool ignores(const Api& api, const Tensor& first, const Others&... /*others*/) {
    return !first.is_cpu() && (first.is_meta() || !api.is_reproducible());
  }

  template <class Previous>
  static Tensor run(const Api& api, const Previous& previous, const Tensor* /*out*/,
                    const Tensor& input, const Tensor& weight, const MaybeTensor& bias,
                    at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                    bool transposed, at::IntArrayRef output_padding, Index groups,
                    bool /*benchmark*/, bool /*deterministic*/, bool /*cudnn_enabled*/,
                    bool /*allow_tf32*/) {
    const ConvArguments given{input,    weight,     stride,         padding,
                              dilation, transposed, output_padding, groups};
    Conv call;
    auto reason = describe(given, false, call);
    call.has_bias = bias && bias->defined();
    if (!reason && call.has_bias)
      reason = refusal_of(*bias, {call.out_channels}, input.scalar_type(), true);
    if (reason) {
      api.bypassed(*reason);
      return previous();
    }
    if (call.has_bias) call.bias = address_of(*bias);
    const auto tuned = [&](const Route& route, int threads) -> MaybeTensor {
      const auto last = formats_of(given, bias, call);
      if (!last) {
        api.bypassed(Bypass::layout);
        return std::nullopt;
      }
      Tensor out = new_images(call, input.scalar_type(), call.batch, call.out_channels,
                              call.out_sizes(), last->images, call.out);
      return api.run(route, call, threads) ? MaybeTensor(std::move(out)) : std::nullopt;
    };
    return run_on_cpu(api, call, tuned, previous);
  }

  // A gradient that is not wanted is left undefined, though oneDNN may work one out all the same.
  template <class Previous>
  static auto run(const Api& api, const Previous& previous, const Tensor* /*out*/,
                  const Tensor& grad_out, const Tensor& input, const Tensor& weight,
                  at::OptionalIntArrayRef /*bias_sizes*/, at::IntArrayRef stride,
                  at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                  at::IntArrayRef output_padding, Index groups, std::array<bool, 3> wanted) {
    const ConvArguments given{input,    weight,     stride,         padding,
                              dilation, transposed, output_padding, groups};
    const at::ScalarType type = input.scalar_type();
    Conv call;
    auto reason = api.is_reproducible() ? Bypass::no_fixed_order : describe(given, true, call);
    if (!reason && wanted == std::array<bool, 3>{}) reason = Bypass::shape;
    if (!reason) {
      reason = refusal_of(grad_out,
                          dimensions_of(call.dims, call.batch, call.out_channels, call.out_sizes()),
                          type);
    }
    if (reason) {
      api.bypassed(*reason);
      return previous();
    }
    std::tie(call.wants_input, call.wants_weight, call.has_bias) = std::tuple_cat(wanted);
    const auto tuned = [&](const Route& route, int threads) -> std::optional<decltype(previous())> {
      const auto last = formats_of(given, std::nullopt, call);
      if (!last) {
        api.bypassed(Bypass::layout);
        return std::nullopt;
      }
      call.out = images_of(grad_out);
      Tensor of_input, of_weight, of_bias;
      if (call.wants_input) {
        of_input = new_images(call, type, call.batch, call.in_channels, call.in_sizes(),
                              last->images, call.grad_input);
      }
      if (call.wants_weight) {
        of_weight = new_images(call, type, call.filters(), call.filter_channels(), call.kernel(),
                               last->weight, call.grad_weight);
      }
      if (call.has_bias) {
        of_bias = at::detail::empty_cpu({call.out_channels}, type);
        call.bias = of_bias.mutable_data_ptr();
      }
      if (!api.run(route, call, threads)) return std::nullopt;
      return std::tuple{std::move(of_input), std::move(of_weight), std::move(of_bias)};
    };
    return run_on_cpu(api, call, tuned, previous);
  }

  static void list(Overloads& all) {
    namespace stock = at::compositeexplicitautograd;
    Override<CpuConv, stock::_convolution>::list(all, "_convolution", "");
    Override<CpuConv, stock::convolution_backward>::list(all, "convolution_backward", "");
  }
};

}  // namespace gt

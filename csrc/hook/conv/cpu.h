// Convolutions in one or two dimensions on the CPU, going forward. The output has the strides that
// PyTorch gives it.
//
// The hook is on `_convolution`, which `convolution` calls. That is the one that torch.jit.trace
// records, and that a traced model calls.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/native/ConvUtils.h>
#include <ATen/ops/_convolution_compositeexplicitautograd_dispatch.h>

#include "conv.h"
#include "hook/override.h"
#include "hook/route.h"
#include "hook/tensors.h"

namespace gt {

class CpuConv : public OnCpu {
 public:
  // PyTorch has one kernel for all devices, which chooses among many. So ours sees their calls too.
  static constexpr const char* kStockFile = "RegisterCompositeExplicitAutograd";

  // The reproducible mode counts a GPU's.
  template <class... Others>
  static bool ignores(const Api& api, const Tensor& input, const Others&... /*others*/) {
    return !input.is_cpu() && (input.is_meta() || !api.is_reproducible());
  }

  template <class Previous>
  static Tensor run(const Api& api, const Previous& previous, const Tensor* /*out*/,
                    const Tensor& input, const Tensor& weight, const MaybeTensor& bias,
                    at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                    bool transposed, at::IntArrayRef output_padding, Index groups,
                    bool /*benchmark*/, bool /*deterministic*/, bool /*cudnn_enabled*/,
                    bool /*allow_tf32*/) {
    Conv call;
    const auto is_zero = [](Index value) { return value == 0; };
    std::optional<Bypass> reason;
    if (!input.is_cpu()) {
      reason = Bypass::no_fixed_order;
    } else if (transposed || groups != 1 ||
               !std::all_of(output_padding.begin(), output_padding.end(), is_zero)) {
      reason = Bypass::shape;
    }
    if (!reason) reason = describe_tensors(input, weight, bias, call);
    if (!reason && (output_padding.empty() || std::ssize(output_padding) > call.dims ||
                    !read_axes(stride, padding, dilation, call))) {
      reason = Bypass::shape;
    }
    if (!reason && call.dtype == DType::float32 && is_float32_rounded()) reason = Bypass::setting;
    if (reason) {
      api.bypassed(*reason);
      return previous();
    }
    const auto tuned = [&](const Route& route, int threads) -> MaybeTensor {
      const bool channels_last = gives_channels_last(input, weight, [&] {
        return at::native::select_conv_backend(
            input, weight, bias, c10::fromIntArrayRefSlow(stride),
            c10::fromIntArrayRefSlow(padding), c10::fromIntArrayRefSlow(dilation), false,
            c10::fromIntArrayRefSlow(output_padding), 1, std::nullopt);
      });
      call.out = Images::dense(call.n, call.out_rows(), call.out_cols(), channels_last);
      const Sizes sizes{call.batch, call.n, call.out_rows(), call.out_cols()};
      const Sizes strides{call.out.batch, call.out.channel, call.out.row, call.out.col};
      Tensor out = at::detail::empty_strided_cpu(at::IntArrayRef(sizes).slice(0, 2 + call.dims),
                                                 at::IntArrayRef(strides).slice(0, 2 + call.dims),
                                                 input.scalar_type());
      call.out.data = out.mutable_data_ptr();
      return api.run(route, call, threads) ? MaybeTensor(std::move(out)) : std::nullopt;
    };
    return run_on_cpu(api, call, tuned, previous);
  }

  static void list(Overloads& all) {
    Override<CpuConv, at::compositeexplicitautograd::_convolution>::list(all, "_convolution", "");
  }

 private:
  // PyTorch runs one dimension as two, with a height of 1, on a contiguous input. Dimensions of
  // size 1 can then make either operand look like channels last.
  template <class Select>
  static bool gives_channels_last(const Tensor& input, const Tensor& weight, const Select& select) {
    constexpr auto kLast = at::MemoryFormat::ChannelsLast;
    const bool is_flat = input.dim() == 3;
    const Tensor filters = is_flat ? weight.unsqueeze(2) : weight;
    // A contiguous copy never looks so, and is not worth making.
    const bool is_copied = is_flat && !input.is_contiguous();
    const Tensor images = is_copied ? filters : is_flat ? input.unsqueeze(2) : input;
    return (images.suggest_memory_format() == kLast || filters.suggest_memory_format() == kLast) &&
           at::native::_determine_backend_memory_format(images, filters, select()) == kLast;
  }

  static bool is_float32_rounded() {
    const auto precision =
        at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::CONV);
    return precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16;
  }

  static std::optional<Bypass> describe_tensors(const Tensor& input, const Tensor& weight,
                                                const MaybeTensor& bias, Conv& call) {
    if (!input.defined() || !weight.defined() || input.dim() != weight.dim() || input.dim() < 3 ||
        input.dim() > 4 || input.numel() == 0 || weight.numel() == 0) {
      return Bypass::shape;
    }
    const auto dtype = dtype_of(input.scalar_type());
    if (!dtype || size_of(*dtype) == 1 || weight.scalar_type() != input.scalar_type())
      return Bypass::dtype;
    if (!is_plain(input, at::kCPU) || !is_plain(weight, at::kCPU)) return Bypass::layout;
    const auto sizes = input.sizes();
    const auto strides = input.strides();
    const bool is_flat = input.dim() == 3;
    call = {{*dtype, sizes[0], sizes[2], weight.sizes()[0], sizes[1], Op::conv},
            is_flat ? 1 : 2,
            is_flat ? 1 : sizes[3]};
    if (weight.sizes()[1] != call.k ||
        std::max({call.batch, call.m, call.n, call.k, call.width}) > kLargestImage) {
      return Bypass::shape;
    }
    call.down.kernel = weight.sizes()[2];
    call.across.kernel = is_flat ? 1 : weight.sizes()[3];
    call.input = {address_of(input), strides[0], strides[1], strides[2], is_flat ? 1 : strides[3]};
    call.input_last = call.k > 1 && strides[1] == 1 && call.m * call.width > 1;
    call.weight_last = !weight.is_contiguous();
    if (call.weight_last && (is_flat || !weight.is_contiguous(at::MemoryFormat::ChannelsLast)))
      return Bypass::layout;
    if (!call.input_last && strides.back() != 1 && sizes.back() != 1) return Bypass::layout;
    call.weight = Images::dense(call.k, call.down.kernel, call.across.kernel, call.weight_last);
    call.weight.data = address_of(weight);
    call.has_bias = bias && bias->defined();
    if (!call.has_bias) return std::nullopt;
    const auto reason = refusal_of(*bias, {call.n}, input.scalar_type(), true);
    if (!reason) call.bias = address_of(*bias);
    return reason;
  }

  // False if they are out of our range, or leave no output. One value stands for both axes.
  static bool read_axes(at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                        Conv& call) {
    for (const at::IntArrayRef each : {stride, padding, dilation}) {
      if (each.size() != 1 && std::ssize(each) != call.dims) return false;
    }
    const auto read = [](Axis& axis, Index size, Index step, Index pad, Index spread) {
      axis = {axis.kernel, step, pad, spread};
      return axis.kernel <= kLargestKernel && step >= 1 && step <= kLargestStride && pad >= 0 &&
             pad < kLargestKernel && spread >= 1 && spread <= kLargestDilation &&
             size >= axis.shortest();
    };
    return read(call.down, call.m, stride.front(), padding.front(), dilation.front()) &&
           (call.dims == 1 ||
            read(call.across, call.width, stride.back(), padding.back(), dilation.back()));
  }
};

}  // namespace gt

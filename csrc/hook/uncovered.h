// For the reproducible mode: counts the calls of operators that multiply without passing any that
// we stand in for, so that the mode never lapses in silence. They still run on PyTorch's kernels.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "hook/override.h"

namespace gt {

// Every overload of these is counted. Those that this torch lacks are skipped.
inline constexpr std::array kUncovered{
    // Eager programs.
    "aten::dot", "aten::vdot", "aten::mkldnn_rnn_layer", "aten::mkldnn_rnn_layer_backward",
    "aten::_dyn_quant_matmul_4bit",
    // What torch.utils.mkldnn and the fuser of TorchScript put in a model.
    "aten::mkldnn_convolution", "aten::mkldnn_linear", "mkldnn_prepacked::conv2d_run",
    // A backend that is called by its name.
    "aten::_nnpack_spatial_convolution", "aten::_slow_conv2d_forward", "aten::slow_conv3d_forward",
    "aten::slow_conv_dilated2d", "aten::slow_conv_dilated3d", "aten::slow_conv_transpose2d",
    "aten::slow_conv_transpose3d",  // Inductor's freezing.
    "mkl::_mkl_linear", "mkldnn::_linear_pointwise", "mkldnn::_convolution_pointwise",
    "mkldnn::_convolution_pointwise_", "mkldnn::_convolution_transpose_pointwise",
    "onednn::linear_dynamic_fp16", "onednn::linear_relu_dynamic_fp16",
    // quantize_dynamic, and weights in int4.
    "quantized::linear_dynamic", "quantized::linear_relu_dynamic", "quantized::linear_dynamic_fp16",
    "quantized::linear_relu_dynamic_fp16", "quantized::conv1d_dynamic", "quantized::conv2d_dynamic",
    "quantized::conv3d_dynamic", "quantized::quantized_lstm_cell_dynamic",
    "quantized::quantized_gru_cell_dynamic", "quantized::quantized_rnn_relu_cell_dynamic",
    "quantized::quantized_rnn_tanh_cell_dynamic", "aten::quantized_lstm", "aten::quantized_gru",
    "quantized::int4mm_packed_weight_cpu"};

// It sits at BackendSelect, a key that every call passes just before its device's and that only
// factories use. So it replaces no kernel, and hides no library's.
class Counter final : public c10::OperatorKernel {
 public:
  explicit Counter(std::string name) : name_(std::move(name)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER,
                                                  c10::DispatchKey::BackendSelect);
    handle.redispatchBoxed(below, stack);
    const Api* api = active.load(std::memory_order_acquire);
    // Inside a call of ours, that one is counted.
    if (api == nullptr || !api->is_reproducible() || inside) return;
    if (keys.has_backend(c10::BackendComponent::MetaBit)) return;
    api->bypassed(Bypass::no_fixed_order);
    api->uncovered(name_.c_str());
  }

 private:
  std::string name_;
};

// `left_out` names more overloads, of aten.
inline void count_uncovered(const std::vector<std::string>& left_out) {
  auto& dispatcher = c10::Dispatcher::singleton();
  std::vector<std::string> overloads{"aten::_addmm_activation.out"};
  for (const auto& name : left_out) overloads.push_back("aten::" + name);
  for (const auto& name : dispatcher.getAllOpNames()) {
    const std::string full = c10::toString(name);
    if (std::ranges::find(kUncovered, name.name) == kUncovered.end() &&
        std::ranges::find(overloads, full) == overloads.end()) {
      continue;
    }
    const auto handle = dispatcher.findSchema(name);
    if (!handle || handle->hasKernelForDispatchKey(c10::DispatchKey::BackendSelect)) continue;
    new_library(full.substr(0, full.find(':')), c10::DispatchKey::BackendSelect)
        .impl(full.c_str(),
              torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Counter>(name.name)));
  }
}

}  // namespace gt

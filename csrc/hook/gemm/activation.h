// The addmm with an activation that nn.TransformerEncoderLayer calls for inference. On the CPU,
// PyTorch runs it as two steps that no hook sees. These are the same two, through the dispatcher.
#pragma once

#include <ATen/ops/_addmm_activation_cpu_dispatch.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/gelu_ops.h>
#include <ATen/ops/relu_ops.h>

#include "hook/override.h"

namespace gt {

struct CpuActivation : OnCpu {
  template <class Previous>
  static Tensor run(const Api& /*api*/, const Previous& /*previous*/, const Tensor* /*out*/,
                    const Tensor& addend, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                    const at::Scalar& alpha, bool use_gelu) {
    inside = false;  // the addmm is a call of its own
    Tensor sum = at::_ops::addmm::call(addend, a, b, beta, alpha);
    return use_gelu ? at::_ops::gelu_::call(sum, "none") : at::_ops::relu_::call(sum);
  }

  static void install(torch::Library& library) {
    Override<CpuActivation, at::cpu::_addmm_activation>::install(library, "_addmm_activation", "");
  }
};

}  // namespace gt

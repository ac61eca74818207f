// The addmm with an activation that nn.TransformerEncoderLayer calls for inference. On the CPU,
// PyTorch runs it as two steps that no hook sees. These are the same two, and the first is ours to
// route.
#pragma once

#include <ATen/ops/_addmm_activation_cpu_dispatch.h>
#include <ATen/ops/gelu_ops.h>
#include <ATen/ops/relu_ops.h>

#include "hook/gemm/cpu.h"

namespace gt {

struct CpuActivation : OnCpu {
  template <class Previous>
  static Tensor run(const Api& api, const Previous& previous, const Tensor* /*out*/,
                    const Tensor& addend, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                    const at::Scalar& alpha, bool use_gelu) {
    bool is_activated = false;
    Tensor sum = CpuGemm::run(api, call_of(2, addend, a, b, beta, alpha), [&] {
      // The activation must not be timed as part of the default, or a slower kernel could win.
      if (!api.is_reproducible()) return at::cpu::addmm(addend, a, b, beta, alpha);
      is_activated = true;
      return previous();  // which counts the call as not reproducible
    });
    if (is_activated) return sum;
    return use_gelu ? at::_ops::gelu_::call(sum, "none") : at::_ops::relu_::call(sum);
  }

  static void list(Overloads& all) {
    Override<CpuActivation, at::cpu::_addmm_activation>::list(all, "_addmm_activation", "");
  }
};

}  // namespace gt

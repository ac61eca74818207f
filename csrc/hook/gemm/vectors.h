// addmv on the CPU, which mv calls too. It is a multiply whose b is one column.
#pragma once

#include <ATen/ops/addmv_cpu_dispatch.h>

#include "hook/gemm/cpu.h"

namespace gt {

struct CpuMv : OnCpu {
  template <class Previous>
  static Tensor run(const Api& api, const Previous& previous, const Tensor* out,
                    const Tensor& addend, const Tensor& matrix, const Tensor& vector,
                    const Scalar& beta, const Scalar& alpha) {
    const Call call{1, matrix, vector, out, &addend, &beta, &alpha};
    Gemm gemm;
    if (const auto reason = describe_mv(call, gemm)) {
      api.bypassed(*reason);
      return previous();
    }
    return CpuGemm::route(api, call, gemm, {gemm.m}, previous);
  }

  static void list(Overloads& all) {
    Override<CpuMv, at::cpu::addmv>::list(all, "addmv", "");
    Override<CpuMv, at::cpu::addmv_outf>::list(all, "addmv", "out");
    Override<CpuMv, at::cpu::addmv_>::list(all, "addmv_", "");
  }

 private:
  // The tensor as one column, if it has that many elements or, with `broadcast`, one.
  static bool view_as_column(const Tensor& tensor, Index rows, bool broadcast, View& view) {
    const bool spans = tensor.dim() == 1 && tensor.sizes()[0] == rows;
    view = {nullptr, 0, spans ? tensor.strides()[0] : 0, 1};
    return spans || (broadcast && tensor.dim() <= 1 && tensor.numel() == 1);
  }

  static std::optional<Bypass> describe_mv(const Call& call, Gemm& gemm) {
    if (const auto reason = refusal_of_tensors(call, at::kCPU, gemm.dtype)) return reason;
    if (call.a.dim() != 2) return Bypass::shape;
    gemm.m = call.a.sizes()[0];
    gemm.k = call.a.sizes()[1];
    gemm.n = 1;
    gemm.is_mv = true;
    gemm.a = {nullptr, 0, call.a.strides()[0], call.a.strides()[1]};
    gemm.d = {nullptr, 0, 1, 1};
    if (std::max(gemm.m, gemm.k) > kLargestSize || !view_as_column(call.b, gemm.k, false, gemm.b) ||
        !view_as_column(*call.addend, gemm.m, true, gemm.c) ||
        (call.out != nullptr && !view_as_column(*call.out, gemm.m, false, gemm.d))) {
      return Bypass::shape;
    }
    return read_scalars(call, gemm) ? std::nullopt : std::optional(Bypass::scalars);
  }
};

}  // namespace gt

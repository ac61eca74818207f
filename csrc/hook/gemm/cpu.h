// mm, addmm, bmm and baddbmm on the CPU.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include "hook/gemm/arguments.h"
#include "hook/route.h"

namespace gt {

struct CpuGemm : OnCpu {
  template <class Previous>
  static Tensor run(const Api& api, const Call& call, const Previous& previous) {
    Gemm gemm;
    gemm.reproducible = api.is_reproducible();
    if (const auto reason = describe(call, at::kCPU, gemm)) {
      api.bypassed(*reason);
      return previous();
    }
    const std::array<Index, 3> shape{gemm.batch, gemm.m, gemm.n};
    return route(api, call, gemm, at::IntArrayRef(shape).slice(3 - call.dims), previous);
  }

  // `shape` is the output's.
  template <class Previous>
  static Tensor route(const Api& api, const Call& call, Gemm& gemm, at::IntArrayRef shape,
                      const Previous& previous) {
    const auto tuned = [&](const Route& route, int threads) -> std::optional<Tensor> {
      Tensor out = call.out != nullptr ? *call.out
                                       : Tensor(at::detail::empty_cpu(shape, call.a.scalar_type()));
      if (!locate(call, out, gemm)) {
        api.bypassed(Bypass::overlap);
      } else if (api.run(route, gemm, threads)) {
        return out;
      }
      return std::nullopt;
    };
    return run_on_cpu(api, gemm, tuned, previous);
  }

  static void list(Overloads& all) {
    GemmOverride<CpuGemm, static_cast<Product>(at::cpu::mm), 2>::list(all, "mm", "");
    GemmOverride<CpuGemm, at::cpu::mm_outf, 2>::list(all, "mm", "out");
    GemmOverride<CpuGemm, static_cast<Product>(at::cpu::bmm), 3>::list(all, "bmm", "");
    GemmOverride<CpuGemm, at::cpu::bmm_outf, 3>::list(all, "bmm", "out");
    GemmOverride<CpuGemm, static_cast<Sum>(at::cpu::addmm), 2>::list(all, "addmm", "");
    GemmOverride<CpuGemm, at::cpu::addmm_outf, 2>::list(all, "addmm", "out");
    GemmOverride<CpuGemm, at::cpu::addmm_, 2>::list(all, "addmm_", "");
    GemmOverride<CpuGemm, static_cast<Sum>(at::cpu::baddbmm), 3>::list(all, "baddbmm", "");
    GemmOverride<CpuGemm, at::cpu::baddbmm_outf, 3>::list(all, "baddbmm", "out");
    GemmOverride<CpuGemm, at::cpu::baddbmm_, 3>::list(all, "baddbmm_", "");
  }
};

}  // namespace gt

// Calls on the CPU.
#pragma once

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include <chrono>

#include "hook/override.h"

namespace gt {

struct Cpu {
  static constexpr auto kKey = c10::DispatchKey::CPU;
  static constexpr const char* kStockFile = "RegisterCPU";

  static Mode mode_for(DType dtype, const at::Context& context) {
    Mode mode{at::get_num_threads(), 0, context.userEnabledMkldnn()};
    if (dtype == DType::float32) {
      const auto precision =
          context.float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
      if (precision == at::Float32Precision::TF32) mode.precision = 1;
      if (precision == at::Float32Precision::BF16) mode.precision = 2;
    }
    return mode;
  }

  template <class Previous>
  static Tensor run(const Api& api, const Call& call, const Previous& previous) {
    Gemm gemm;
    if (const auto reason = describe(call, at::kCPU, gemm)) {
      api.bypassed(*reason);
      return previous();
    }
    const at::Context& context = at::globalContext();
    const Mode mode = mode_for(gemm.dtype, context);
    const Route route = api.find(gemm, mode, context.deterministicAlgorithms());
    if (route.tuned) {
      const std::array<Index, 3> shape{gemm.batch, gemm.m, gemm.n};
      Tensor out = call.out != nullptr
                       ? *call.out
                       : Tensor(at::detail::empty_cpu(at::IntArrayRef(shape).slice(3 - call.dims),
                                                      call.a.scalar_type()));
      if (!locate(call, out, gemm)) {
        api.bypassed(Bypass::overlap);
      } else if (api.run(route, gemm, mode.threads)) {
        return out;
      }
    }
    const int weight = route.tuned || route.slot == nullptr ? 0 : api.count_default(route, gemm);
    if (weight == 0) return previous();
    const auto start = std::chrono::steady_clock::now();
    Tensor out = previous();
    const std::chrono::nanoseconds spent = std::chrono::steady_clock::now() - start;
    api.time_default(route, weight * spent.count());
    return out;
  }

  static void install(torch::Library& library) {
    Override<Cpu, static_cast<Product>(at::cpu::mm), 2>::install(library, "mm", "");
    Override<Cpu, at::cpu::mm_outf, 2>::install(library, "mm", "out");
    Override<Cpu, static_cast<Product>(at::cpu::bmm), 3>::install(library, "bmm", "");
    Override<Cpu, at::cpu::bmm_outf, 3>::install(library, "bmm", "out");
    Override<Cpu, static_cast<Sum>(at::cpu::addmm), 2>::install(library, "addmm", "");
    Override<Cpu, at::cpu::addmm_outf, 2>::install(library, "addmm", "out");
    Override<Cpu, at::cpu::addmm_, 2>::install(library, "addmm_", "");
    Override<Cpu, static_cast<Sum>(at::cpu::baddbmm), 3>::install(library, "baddbmm", "");
    Override<Cpu, at::cpu::baddbmm_outf, 3>::install(library, "baddbmm", "out");
    Override<Cpu, at::cpu::baddbmm_, 3>::install(library, "baddbmm_", "");
  }
};

}  // namespace gt

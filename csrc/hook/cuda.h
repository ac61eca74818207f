// Calls on NVIDIA GPUs. It needs libtorch_cuda to link, and none of NVIDIA's headers.
#pragma once

#include <ATen/Context.h>
#include <ATen/ops/_scaled_mm_cuda_dispatch.h>
#include <ATen/ops/addmm_cuda_dispatch.h>
#include <ATen/ops/baddbmm_cuda_dispatch.h>
#include <ATen/ops/bmm_cuda_dispatch.h>
#include <ATen/ops/empty_cuda_dispatch.h>
#include <ATen/ops/mm_cuda_dispatch.h>
#include <c10/core/DeviceGuard.h>

#include "hook/override.h"

// From torch's stable C interface.
extern "C" std::int32_t aoti_torch_get_current_cuda_stream(std::int32_t device, void** stream);

namespace gt {

struct Cuda {
  static constexpr auto kKey = c10::DispatchKey::CUDA;
  static constexpr const char* kStockFile = "RegisterCUDA";

  static std::optional<Bypass> describe_scales(const Call& call, at::ScalarType out_type,
                                               Gemm& gemm) {
    const auto b = dtype_of(call.b.scalar_type());
    const auto out = dtype_of(out_type);
    if (!b || size_of(*b) != 1 || !out || *out >= DType::float64 ||
        (call.out != nullptr && call.out->scalar_type() != out_type)) {
      return Bypass::dtype;
    }
    for (const Tensor* scale : {call.a_scale, call.b_scale}) {
      if (!scale->defined() || scale->scalar_type() != at::kFloat) return Bypass::dtype;
      if (!is_plain(*scale, call.a.device()) || !scale->is_contiguous()) return Bypass::layout;
    }
    const auto is_one = [](const Tensor* scale) {
      return scale->numel() == 1 && scale->dim() <= 2;
    };
    const bool whole = is_one(call.a_scale) && is_one(call.b_scale);
    if (!whole &&
        !(call.a_scale->sizes().equals({gemm.m, 1}) && call.b_scale->sizes().equals({1, gemm.n}))) {
      return Bypass::shape;
    }
    gemm.gpu = {*b, *out, whole ? Scaling::tensor : Scaling::row};
    gemm.gpu.a_scale = call.a_scale->const_data_ptr();
    gemm.gpu.b_scale = call.b_scale->const_data_ptr();
    if (call.addend == nullptr) return std::nullopt;
    if (dtype_of(call.addend->scalar_type()) != gemm.bias_dtype()) return Bypass::dtype;
    return call.addend->sizes().equals({gemm.n}) ? std::nullopt : std::optional(Bypass::shape);
  }

  // An addend is ours if it is a bias, or the output itself.
  static std::optional<Bypass> describe_addend(const Call& call, Gemm& gemm) {
    if (gemm.beta == 0) return std::nullopt;
    gemm.gpu.accumulates = call.out != nullptr && call.out->is_same(*call.addend);
    if (gemm.gpu.accumulates) return call.out_type ? std::optional(Bypass::overlap) : std::nullopt;
    if ((gemm.m > 1 && gemm.c.row != 0) || (gemm.batch > 1 && gemm.c.batch != 0)) {
      return Bypass::layout;
    }
    return gemm.beta == 1 ? std::nullopt : std::optional(Bypass::scalars);
  }

  // What torch allocates is always fully aligned.
  static int alignment_of(const Call& call, const Gemm& gemm) {
    Index bits = 0;
    const bool by_row = gemm.gpu.scaling == Scaling::row;
    for (const Tensor* tensor :
         {&call.a, &call.b, call.out, gemm.beta != 0 ? call.addend : nullptr,
          by_row ? call.a_scale : nullptr, by_row ? call.b_scale : nullptr}) {
      if (tensor != nullptr) bits |= reinterpret_cast<std::intptr_t>(tensor->const_data_ptr());
    }
    return gt::alignment_of(bits);
  }

  static std::optional<Bypass> describe(const Call& call, at::Context& context, Gemm& gemm,
                                        Mode& mode) {
    if (!call.a.defined() || !call.a.is_cuda()) return Bypass::layout;
    if (const auto reason = gt::describe(call, call.a.device(), gemm)) return reason;
    mode.gpu = static_cast<std::uint8_t>(call.a.device().index());
    if (mode.gpu >= kMostGpus || context._SMCarveout_EXPERIMENTAL()) return Bypass::setting;
    gemm.gpu = {gemm.dtype, gemm.dtype};
    if (call.out_type) {
      if (const auto reason = describe_scales(call, *call.out_type, gemm)) return reason;
    }
    if (const auto reason = describe_addend(call, gemm)) return reason;
    gemm.gpu.alignment = alignment_of(call, gemm);
    if (call.out_type && gemm.gpu.alignment < kFullAlignment) return Bypass::layout;

    mode.prefers_lt = context.blasPreferredBackend() == at::BlasBackend::Cublaslt;
    mode.fast_accumulation = call.fast_accumulation;
    if (gemm.dtype == DType::float32) {
      gemm.gpu.tf32 = context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
                      at::Float32Precision::TF32;
    } else if (gemm.dtype == DType::bfloat16) {
      mode.reduction = static_cast<int>(context.allowBF16ReductionCuBLAS());
    } else if (gemm.dtype == DType::float16) {
      mode.reduction = static_cast<int>(context.allowFP16ReductionCuBLAS());
      mode.fast_accumulation = context.allowFP16AccumulationCuBLAS();
    }
    return std::nullopt;
  }

  // The caching allocator hands a freed block out again only in the stream's own order, and keeps
  // what a graph's capture took for as long as the graph lives.
  struct Workspace {
    at::Device device;
    Tensor bytes{};

    static void* allocate(void* owner, Index count) {
      auto& self = *static_cast<Workspace*>(owner);
      try {
        self.bytes = at::cuda::empty({count}, at::TensorOptions(self.device).dtype(at::kByte));
      } catch (const c10::OutOfMemoryError&) {
        return nullptr;
      }
      return self.bytes.mutable_data_ptr();
    }
  };

  template <class Previous>
  static Tensor run(const Api& api, const Call& call, const Previous& previous) {
    at::Context& context = at::globalContext();
    Gemm gemm;
    Mode mode;
    if (const auto reason = describe(call, context, gemm, mode)) {
      api.bypassed(*reason);
      return previous();
    }
    const Route route = api.find(gemm, mode, context.deterministicAlgorithms());
    if (!route.tuned) {
      if (route.slot != nullptr) api.count_default(route, gemm);
      return previous();
    }
    {
      const c10::DeviceGuard guard(call.a.device());
      const std::array<Index, 3> shape{gemm.batch, gemm.m, gemm.n};
      const auto options = call.a.options().dtype(call.out_type.value_or(call.a.scalar_type()));
      Tensor out = call.out != nullptr
                       ? *call.out
                       : at::cuda::empty(at::IntArrayRef(shape).slice(3 - call.dims), options);
      Workspace workspace{call.a.device()};
      Queue queue{nullptr, Workspace::allocate, &workspace};
      if (!locate(call, out, gemm) || (gemm.has_bias() && gemm.c.data == gemm.d.data)) {
        api.bypassed(Bypass::overlap);
      } else if (aoti_torch_get_current_cuda_stream(mode.gpu, &queue.stream) != 0) {
        api.bypassed(Bypass::refused);
      } else if (api.launch(route, gemm, queue)) {
        return out;
      }
    }
    return previous();
  }

  static void install(torch::Library& library) {
    namespace stock = at::cuda;
    Override<Cuda, static_cast<Product>(stock::mm), 2>::install(library, "mm", "");
    Override<Cuda, static_cast<ProductTo>(stock::mm_outf), 2>::install(library, "mm", "out");
    Override<Cuda, static_cast<Product>(stock::bmm), 3>::install(library, "bmm", "");
    Override<Cuda, static_cast<ProductTo>(stock::bmm_outf), 3>::install(library, "bmm", "out");
    Override<Cuda, static_cast<Sum>(stock::addmm), 2>::install(library, "addmm", "");
    Override<Cuda, static_cast<SumTo>(stock::addmm_outf), 2>::install(library, "addmm", "out");
    Override<Cuda, stock::addmm_, 2>::install(library, "addmm_", "");
    Override<Cuda, static_cast<Sum>(stock::baddbmm), 3>::install(library, "baddbmm", "");
    Override<Cuda, static_cast<SumTo>(stock::baddbmm_outf), 3>::install(library, "baddbmm", "out");
    Override<Cuda, stock::baddbmm_, 3>::install(library, "baddbmm_", "");
    Override<Cuda, stock::_scaled_mm, 2>::install(library, "_scaled_mm", "");
    Override<Cuda, stock::_scaled_mm_outf, 2>::install(library, "_scaled_mm", "out");
  }
};

}  // namespace gt

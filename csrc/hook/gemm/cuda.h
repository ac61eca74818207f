// Multiplies on NVIDIA GPUs. It needs libtorch_cuda to link, and none of NVIDIA's headers.
#pragma once

#include <ATen/Context.h>
#include <ATen/ops/_scaled_mm_cuda_dispatch.h>
#include <ATen/ops/_scaled_mm_v2_cuda_dispatch.h>
#include <ATen/ops/addmm_cuda_dispatch.h>
#include <ATen/ops/baddbmm_cuda_dispatch.h>
#include <ATen/ops/bmm_cuda_dispatch.h>
#include <ATen/ops/empty_cuda_dispatch.h>
#include <ATen/ops/mm_cuda_dispatch.h>
#include <c10/core/DeviceGuard.h>

#include "hook/gemm/arguments.h"
#include "hook/route.h"

// From torch's stable C interface.
extern "C" std::int32_t aoti_torch_get_current_cuda_stream(std::int32_t device, void** stream);

namespace gt {

struct CudaGemm {
  static constexpr auto kKey = c10::DispatchKey::CUDA;
  static constexpr const char* kStockFile = "RegisterCUDA";

  // Besides its own type, a 16-bit multiply may give float32.
  static std::optional<Bypass> describe_types(const Call& call, Gemm& gemm) {
    const auto b = dtype_of(call.b.scalar_type());
    const auto out = call.out_type ? dtype_of(*call.out_type) : std::nullopt;
    if (!b || !out || (call.out != nullptr && call.out->scalar_type() != call.out_type)) {
      return Bypass::dtype;
    }
    gemm.gpu = {*b, *out, call.scaled ? Scaling::tensor : Scaling::none};
    const bool widens = size_of(gemm.dtype) == 2 && *out == DType::float32;
    const bool known = call.scaled ? size_of(*b) == 1 && *out < DType::float64
                                   : *b == gemm.dtype && (*out == gemm.dtype || widens);
    const bool adds_alike =
        call.addend == nullptr || dtype_of(call.addend->scalar_type()) == gemm.bias_dtype();
    return known && adds_alike ? std::nullopt : std::optional(Bypass::dtype);
  }

  static std::optional<Bypass> describe_scales(const Call& call, Gemm& gemm) {
    if (call.a_scale == nullptr) return Bypass::dtype;
    for (const Tensor* scale : {call.a_scale, call.b_scale}) {
      if (!scale->defined() || scale->scalar_type() != at::kFloat) return Bypass::dtype;
      if (!is_ordinary(*scale, call.a.device()) || !scale->is_contiguous()) return Bypass::layout;
    }
    const auto is_one = [](const Tensor* scale) {
      return scale->numel() == 1 && scale->dim() <= 2;
    };
    const bool whole = is_one(call.a_scale) && is_one(call.b_scale);
    if (!whole &&
        !(call.a_scale->sizes().equals({gemm.m, 1}) && call.b_scale->sizes().equals({1, gemm.n}))) {
      return Bypass::shape;
    }
    gemm.gpu.scaling = whole ? Scaling::tensor : Scaling::row;
    if (call.stated_scaling.value_or(gemm.gpu.scaling) != gemm.gpu.scaling) return Bypass::shape;
    gemm.gpu.a_scale = call.a_scale->const_data_ptr();
    gemm.gpu.b_scale = call.b_scale->const_data_ptr();
    if (call.addend == nullptr) return std::nullopt;
    return call.addend->sizes().equals({gemm.n}) ? std::nullopt : std::optional(Bypass::shape);
  }

  // An addend is ours if it is a bias, or the output itself.
  static std::optional<Bypass> describe_addend(const Call& call, Gemm& gemm) {
    if (gemm.beta == 0) return std::nullopt;
    gemm.gpu.accumulates = call.out != nullptr && call.out->is_same(*call.addend);
    if (gemm.gpu.accumulates) return call.scaled ? std::optional(Bypass::overlap) : std::nullopt;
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
    if (call.scaled || call.out_type) {
      if (const auto reason = describe_types(call, gemm)) return reason;
    }
    if (call.scaled) {
      if (const auto reason = describe_scales(call, gemm)) return reason;
    }
    if (const auto reason = describe_addend(call, gemm)) return reason;
    gemm.gpu.alignment = alignment_of(call, gemm);
    if (call.scaled && gemm.gpu.alignment < kFullAlignment) return Bypass::layout;

    mode.prefers_lt = context.blasPreferredBackend() == at::BlasBackend::Cublaslt;
    mode.fast_accumulation = call.fast_accumulation;
    if (gemm.dtype == DType::float32) {
      gemm.gpu.tf32 = context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
                          at::Float32Precision::TF32 &&
                      !at::NoTF32Guard::should_disable_tf32();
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
  struct Temporary {
    at::Device device;
    Tensor bytes{};

    static void* allocate(void* owner, Index count) {
      auto& self = *static_cast<Temporary*>(owner);
      try {
        self.bytes = at::cuda::empty({count}, at::TensorOptions(self.device).dtype(at::kByte));
      } catch (const c10::OutOfMemoryError&) {
        return nullptr;
      }
      return self.bytes.mutable_data_ptr();
    }
  };

  // The output, or nothing if the default must run after all.
  static std::optional<Tensor> launch(const Api& api, const Call& call, const Route& route,
                                      Gemm& gemm, void* stream) {
    const std::array<Index, 3> shape{gemm.batch, gemm.m, gemm.n};
    const auto options = call.a.options().dtype(call.out_type.value_or(call.a.scalar_type()));
    Tensor out = call.out != nullptr
                     ? *call.out
                     : at::cuda::empty(at::IntArrayRef(shape).slice(3 - call.dims), options);
    if (!locate(call, out, gemm) || (gemm.has_bias() && gemm.c.data == gemm.d.data)) {
      api.bypassed(Bypass::overlap);
      return std::nullopt;
    }
    Temporary temporary{call.a.device()};
    if (!api.launch(route, gemm, {stream, Temporary::allocate, &temporary})) return std::nullopt;
    return out;
  }

  template <class Previous>
  static Tensor run(const Api& api, const Call& call, const Previous& previous) {
    at::Context& context = at::globalContext();
    Gemm gemm;
    Mode mode;
    if (const auto reason =
            api.is_reproducible() ? Bypass::no_fixed_order : describe(call, context, gemm, mode)) {
      api.bypassed(*reason);
      return previous();
    }
    Route route = find_route(api, gemm, mode);
    if (!route.tuned && !route.on_trial) {
      if (route.slot != nullptr) api.count_default(route, gemm);
      return previous();
    }

    const c10::DeviceGuard guard(call.a.device());
    void* stream = nullptr;
    if (aoti_torch_get_current_cuda_stream(mode.gpu, &stream) != 0) {
      api.bypassed(Bypass::refused);
      return previous();
    }
    if (route.on_trial) api.begin_turn(route, gemm, stream);
    bool as_told = false;
    const auto end = c10::make_scope_exit([&] {
      if (route.is_timed) api.end_turn(route, stream, as_told);
    });
    if (!route.tuned) api.count_default(route, gemm);
    const auto run_ours = [&] { return launch(api, call, route, gemm, stream); };
    auto out = route.tuned ? under_kernels_name(api, route, run_ours) : previous();
    as_told = out.has_value();
    return as_told ? std::move(*out) : previous();
  }

  // The forms with `out_dtype`.
  using In = const Tensor&;
  template <Tensor (*kProduct)(In, In, at::ScalarType),
            Tensor& (*kProductTo)(In, In, at::ScalarType, Tensor&),
            Tensor (*kSum)(In, In, In, at::ScalarType, const Scalar&, const Scalar&),
            Tensor& (*kSumTo)(In, In, In, at::ScalarType, const Scalar&, const Scalar&, Tensor&),
            int kDims>
  static void list_typed(Overloads& all, const char* product, const char* sum) {
    GemmOverride<CudaGemm, kProduct, kDims>::list(all, product, "dtype");
    GemmOverride<CudaGemm, kProductTo, kDims>::list(all, product, "dtype_out");
    GemmOverride<CudaGemm, kSum, kDims>::list(all, sum, "dtype");
    GemmOverride<CudaGemm, kSumTo, kDims>::list(all, sum, "dtype_out");
  }

  static void list(Overloads& all) {
    namespace stock = at::cuda;
    GemmOverride<CudaGemm, static_cast<Product>(stock::mm), 2>::list(all, "mm", "");
    GemmOverride<CudaGemm, static_cast<ProductTo>(stock::mm_outf), 2>::list(all, "mm", "out");
    GemmOverride<CudaGemm, static_cast<Product>(stock::bmm), 3>::list(all, "bmm", "");
    GemmOverride<CudaGemm, static_cast<ProductTo>(stock::bmm_outf), 3>::list(all, "bmm", "out");
    GemmOverride<CudaGemm, static_cast<Sum>(stock::addmm), 2>::list(all, "addmm", "");
    GemmOverride<CudaGemm, static_cast<SumTo>(stock::addmm_outf), 2>::list(all, "addmm", "out");
    GemmOverride<CudaGemm, stock::addmm_, 2>::list(all, "addmm_", "");
    GemmOverride<CudaGemm, static_cast<Sum>(stock::baddbmm), 3>::list(all, "baddbmm", "");
    GemmOverride<CudaGemm, static_cast<SumTo>(stock::baddbmm_outf), 3>::list(all, "baddbmm", "out");
    GemmOverride<CudaGemm, stock::baddbmm_, 3>::list(all, "baddbmm_", "");
    GemmOverride<CudaGemm, stock::_scaled_mm, 2>::list(all, "_scaled_mm", "");
    GemmOverride<CudaGemm, stock::_scaled_mm_outf, 2>::list(all, "_scaled_mm", "out");
    GemmOverride<CudaGemm, stock::_scaled_mm_v2, 2>::list(all, "_scaled_mm_v2", "");
    GemmOverride<CudaGemm, stock::_scaled_mm_v2_outf, 2>::list(all, "_scaled_mm_v2", "out");
    list_typed<stock::mm, stock::mm_outf, stock::addmm, stock::addmm_outf, 2>(all, "mm", "addmm");
    list_typed<stock::bmm, stock::bmm_outf, stock::baddbmm, stock::baddbmm_outf, 3>(all, "bmm",
                                                                                    "baddbmm");
  }
};

}  // namespace gt

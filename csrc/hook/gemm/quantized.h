// The quantized multiplies on the CPU: _int_mm, and those with int8 or int4 weights.
#pragma once

#include <ATen/ops/_convert_weight_to_int4pack_for_cpu_cpu_dispatch.h>
#include <ATen/ops/_int_mm_cpu_dispatch.h>
#include <ATen/ops/_weight_int4pack_mm_for_cpu_cpu_dispatch.h>
#include <ATen/ops/_weight_int8pack_mm_cpu_dispatch.h>

#include "hook/gemm/cpu.h"

namespace gt {

class CpuQuantized : public OnCpu {
 public:
  template <class Previous, class... Inputs>
  static Tensor run(const Api& api, const Previous& previous, const Tensor* out, const Tensor& a,
                    const Tensor& b, const Inputs&... more) {
    Gemm gemm;
    auto reason = describe_a(a, b, gemm);
    if (!reason) reason = describe_rest(gemm, a, b, more...);
    if (!reason && out != nullptr) reason = refusal_of(*out, {gemm.m, gemm.n}, at::kInt, true);
    if (reason) {
      api.bypassed(*reason);
      return previous();
    }
    const auto tuned = [&](const Route& route, int threads) -> MaybeTensor {
      const at::ScalarType type = is_integer(gemm.dtype) ? at::kInt : a.scalar_type();
      Tensor result = out != nullptr ? *out : Tensor(at::detail::empty_cpu({gemm.m, gemm.n}, type));
      gemm.d.data = result.mutable_data_ptr();
      if (out != nullptr && !locate({2, a, b}, result, gemm)) {
        api.bypassed(Bypass::overlap);
      } else if (api.run(route, gemm, threads)) {
        return result;
      }
      return std::nullopt;
    };
    return run_on_cpu(api, gemm, tuned, previous);
  }

  static void list(Overloads& all) {
    Override<CpuQuantized, at::cpu::_int_mm>::list(all, "_int_mm", "");
    Override<CpuQuantized, at::cpu::_int_mm_outf>::list(all, "_int_mm", "out");
    Override<CpuQuantized, at::cpu::_weight_int8pack_mm>::list(all, "_weight_int8pack_mm", "");
    Override<CpuQuantized, at::cpu::_weight_int4pack_mm_for_cpu>::list(
        all, "_weight_int4pack_mm_for_cpu", "");
  }

 private:
  static std::optional<Bypass> describe_a(const Tensor& a, const Tensor& b, Gemm& gemm) {
    for (const Tensor* each : {&a, &b}) {
      if (!each->defined() || each->dim() != 2 || each->numel() == 0) return Bypass::shape;
      if (std::max(each->sizes()[0], each->sizes()[1]) > kLargestSize) return Bypass::shape;
      if (!is_plain(*each, at::kCPU)) return Bypass::layout;
    }
    gemm.m = a.sizes()[0];
    gemm.k = a.sizes()[1];
    gemm.a = {address_of(a), 0, a.strides()[0], a.strides()[1]};
    return std::nullopt;
  }

  // Older releases of PyTorch refuse an a of uint8, and then so must we.
  static bool takes_unsigned() {
    static const bool takes = [] {
      try {
        at::cpu::_int_mm(Tensor(at::detail::empty_cpu({0, 1}, at::kByte)),
                         Tensor(at::detail::empty_cpu({1, 0}, at::kChar)));
        return true;
      } catch (const c10::Error&) {
        return false;
      }
    }();
    return takes;
  }

  // _int_mm
  static std::optional<Bypass> describe_rest(Gemm& gemm, const Tensor& a, const Tensor& b) {
    const bool is_unsigned = a.scalar_type() == at::kByte && takes_unsigned();
    if (!is_unsigned && a.scalar_type() != at::kChar) return Bypass::dtype;
    gemm.dtype = is_unsigned ? DType::uint8 : DType::int8;
    gemm.n = b.sizes()[1];
    gemm.b = {address_of(b), 0, b.strides()[0], b.strides()[1]};
    gemm.d = {nullptr, 0, gemm.n, 1};
    return refusal_of(b, {gemm.k, gemm.n}, at::kChar, false);
  }

  static std::optional<Bypass> describe_weights(Gemm& gemm, const Tensor& a, const Tensor& b) {
    const auto dtype = dtype_of(a.scalar_type());
    if (!dtype || *dtype > DType::float16) return Bypass::dtype;
    gemm.dtype = *dtype;
    gemm.n = b.sizes()[0];
    gemm.b = {nullptr, 0, 1, gemm.k};
    gemm.d = {nullptr, 0, gemm.n, 1};
    return gemm.a.col == 1 ? std::nullopt : std::optional(Bypass::layout);
  }

  static std::optional<Bypass> describe_rest(Gemm& gemm, const Tensor& a, const Tensor& b,
                                             const Tensor& scales) {
    auto reason = describe_weights(gemm, a, b);
    if (!reason) reason = refusal_of(b, {gemm.n, gemm.k}, at::kChar, true);
    if (!reason) reason = refusal_of(scales, {gemm.n}, a.scalar_type(), true);
    if (reason) return reason;
    gemm.weights = Weights::int8;
    gemm.b.data = address_of(b);
    gemm.c = {address_of(scales), 0, 0, 1};
    return std::nullopt;
  }

  static std::optional<Bypass> describe_rest(Gemm& gemm, const Tensor& a, const Tensor& b,
                                             Index group, const Tensor& scales) {
    auto reason = describe_weights(gemm, a, b);
    if (reason) return reason;
    if (group < 32 || group > 256 || (group & (group - 1)) != 0 || gemm.k % group != 0 ||
        gemm.n % 16 != 0) {
      return Bypass::shape;
    }
    reason = refusal_of(b, {gemm.n, gemm.k / 2}, at::kByte, true);
    if (!reason) reason = refusal_of(scales, {gemm.k / group, gemm.n, 2}, a.scalar_type(), true);
    if (reason) return reason;
    static const Nibbles packing = find_packing();
    if (!a.is_contiguous() || packing.block == 0) return Bypass::layout;
    gemm.weights = Weights::int4;
    gemm.nibbles = packing;
    gemm.nibbles.data = address_of(b);
    gemm.nibbles.scales = address_of(scales);
    gemm.nibbles.n = static_cast<int>(gemm.n);
    gemm.nibbles.k = static_cast<int>(gemm.k);
    gemm.nibbles.group = static_cast<int>(group);
    return std::nullopt;
  }

  // PyTorch's layout depends on the instructions that it uses, so it is asked to pack a sample. The
  // block is 0 if that comes out in no layout that we know.
  static Nibbles find_packing() {
    const Tensor sample(at::detail::empty_cpu({kSampleColumns, kSampleDepth}, at::kInt));
    auto* const values = sample.mutable_data_ptr<std::int32_t>();
    for (Index i = 0; i < sample.numel(); ++i) values[i] = sample_nibble(i);
    const Tensor packed = at::cpu::_convert_weight_to_int4pack_for_cpu(sample, 1);
    return packing_of_sample(packed.const_data_ptr<std::uint8_t>());
  }
};

}  // namespace gt

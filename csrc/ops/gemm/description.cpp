#include "ops/gemm/description.h"

#include <algorithm>

#include "ops/gemm/buckets.h"
#include "ops/gemm/integers.h"
#include "ops/gemm/reference.h"

namespace gt {
namespace {

bool same_strides(const View& a, const View& b, Index batch, Index rows, Index cols) {
  return (batch == 1 || a.batch == b.batch) && (rows == 1 || a.row == b.row) &&
         (cols == 1 || a.col == b.col);
}

class GemmOperator final : public Operator {
 public:
  [[nodiscard]] const std::type_info& type() const override { return typeid(Gemm); }
  [[nodiscard]] std::shared_ptr<Problem> copy(const Problem& problem) const override {
    return std::make_shared<Gemm>(as_gemm(problem));
  }
  [[nodiscard]] double flops(const Problem& problem) const override {
    return as_gemm(problem).flops();
  }

  [[nodiscard]] std::optional<Bucket> bucket_of(const Problem& call, const Mode& mode,
                                                bool wide) const override {
    return gemm_bucket(as_gemm(call), mode, wide);
  }

  [[nodiscard]] bool has_strides_of(const Problem& call, const Problem& other) const override {
    const Gemm& gemm = as_gemm(call);
    return same_strides(gemm.a, as_gemm(other).a, gemm.batch, gemm.m, gemm.k) &&
           same_strides(gemm.b, as_gemm(other).b, gemm.batch, gemm.k, gemm.n) &&
           same_strides(gemm.d, as_gemm(other).d, gemm.batch, gemm.m, gemm.n);
  }

  [[nodiscard]] double guess_gpu_seconds(const Problem& call) const override {
    const Gemm& gemm = as_gemm(call);
    const auto elements =
        static_cast<double>(gemm.batch) * static_cast<double>((gemm.m + gemm.n) * gemm.k);
    const auto size = static_cast<double>(size_of(gemm.dtype));
    Index strides = 0;
    for (const View& view : {gemm.a, gemm.b, gemm.d}) strides |= std::max(view.row, view.col);
    const bool aligned =
        alignment_of(gemm.gpu.alignment | strides * size_of(gemm.dtype)) == kFullAlignment;
    return 3e-6 + size * (gemm.flops() / (aligned ? 1e15 : 2.5e14) + elements / 2e12);
  }

  // a, b, the bias or the scales, and the output. Scales keep the weights as small as any other b.
  [[nodiscard]] std::vector<Operand> operands_of(Problem& problem) const override {
    Gemm& gemm = as_gemm(problem);
    const auto operand = [&](void*& data, Index elements, DType dtype, double magnitude = 1) {
      return Operand{&data, elements * size_of(dtype), dtype, &data == &gemm.d.data, magnitude};
    };
    std::vector operands{
        operand(gemm.a.data, gemm.a.extent(gemm.batch, gemm.m, gemm.k), gemm.dtype),
        operand(gemm.b.data, gemm.b.extent(gemm.batch, gemm.k, gemm.n), gemm.b_dtype()),
        operand(gemm.c.data, gemm.reads_c() ? gemm.c.extent(1, gemm.is_mv ? gemm.m : 1, gemm.n) : 0,
                gemm.dtype, gemm.weights == Weights::int8 ? 1.0 / 128 : 1),
        operand(gemm.d.data, gemm.d.extent(gemm.batch, gemm.m, gemm.n), gemm.d_dtype())};
    if (Int4Weights& b = gemm.int4; gemm.weights == Weights::int4) {
      operands[1] = operand(b.data, gemm.k * gemm.n / 2, DType::uint8);
      operands[2] = operand(b.scales, gemm.k / b.group * gemm.n * 2, gemm.dtype, 1.0 / 8);
    }
    return operands;
  }

  [[nodiscard]] std::unique_ptr<Reference> reference_for(const Problem& problem) const override {
    if (is_integer(problem.dtype)) return integer_reference(as_gemm(problem));
    return std::make_unique<GemmReference>(as_gemm(problem));
  }
};

}  // namespace

const Operator& gemm_operator() {
  static const auto& description = *new GemmOperator;  // a call may come while the process exits
  return description;
}

}  // namespace gt

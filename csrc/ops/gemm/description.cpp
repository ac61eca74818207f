#include "ops/gemm/description.h"

#include <algorithm>

#include "ops/gemm/blas.h"
#include "ops/gemm/buckets.h"
#include "ops/gemm/int16/multiply.h"
#include "ops/gemm/multiply.h"
#include "ops/gemm/reference.h"

namespace gt {
namespace {

bool same_strides(const View& a, const View& b, Index batch, Index rows, Index cols) {
  return (batch == 1 || a.batch == b.batch) && (rows == 1 || a.row == b.row) &&
         (cols == 1 || a.col == b.col);
}

bool is_in_place(const Gemm& gemm) { return gemm.beta != 0 && gemm.c.data == gemm.d.data; }

constexpr Index kFewRows = 8;

Plan plain_plan(const Gemm& given) {
  const bool swap = !given.is_quantized() && given.n <= kFewRows && given.m > given.n;
  const Gemm gemm = simplified(swap ? given.swapped() : given);
  Plan plan{Method::packed, kCommonWidth, 128, 1024, 512, 48, 1, Split::batch, 0, swap};
  if (gemm.m > kFewRows) return plan;
  if (gemm.b.row == 1)
    return {Method::dot, kCommonWidth, 64, 1024, 1024, 32, 1, Split::batch, 0, swap};
  return {Method::stream, kCommonWidth, 64, 4096, 32, 1024, 1, Split::batch, 0, swap};
}

Gemm dense(DType dtype, const Axes& sizes, bool b_by_columns) {
  Gemm gemm{{dtype}, sizes[Gemm::kBatch], sizes[Gemm::kM], sizes[Gemm::kN], sizes[Gemm::kK]};
  const Index m = gemm.m, n = gemm.n, k = gemm.k;
  gemm.a = {nullptr, m * k, k, 1};
  gemm.b = b_by_columns ? View{nullptr, n * k, 1, k} : View{nullptr, k * n, n, 1};
  gemm.c = {nullptr, 0, 0, 1};
  gemm.d = {nullptr, m * n, n, 1};
  return gemm;
}

// Every height of tile, with ragged edges, and each length of segment.
OrderSample float_sample() {
  OrderSample sample{"multiplies", 0x45e7fb3ec51b1163U};
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16, DType::float64}) {
    for (const bool by_columns : {false, true}) {
      const auto add = [&](const Axes& sizes) {
        Gemm gemm = dense(dtype, sizes, by_columns);
        gemm.beta = static_cast<double>(gemm.m % 2);
        sample.add(gemm);
      };
      for (Index m = 1; m <= 17; ++m) add({1, m, 101, 83});
      for (const Axes& sizes : {Axes{2, 9, 50, 600}, {1, 70, 3, 2100}, {1, 1, 33, 16400}})
        add(sizes);
    }
  }
  return sample;
}

OrderSample quantized_sample() {
  OrderSample sample{"quantized multiplies", 0x9004f7362f67fe4eU};
  for (const Index m : {1, 2, 5, 19}) {
    for (const DType dtype : {DType::int8, DType::uint8})
      sample.add(dense(dtype, {1, m, 101, 150}, m != 2));
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
      Gemm gemm = dense(dtype, {1, m, 144, 192}, true);
      gemm.weights = Weights::int8;
      sample.add(gemm);
      gemm.weights = Weights::int4;
      gemm.int4 = {nullptr, nullptr, 144, 192, 64, m < 5 ? 32 : 64, 0, 0, m != 2};
      sample.add(gemm);
    }
  }
  return sample;
}

class GemmOperator final : public OperatorFor<Gemm> {
 public:
  [[nodiscard]] std::optional<Bucket> bucket_of(const Problem& call, const Mode& mode,
                                                bool wide) const override {
    return gemm_bucket(as<Gemm>(call), mode, wide);
  }

  [[nodiscard]] bool has_strides_of(const Problem& call, const Problem& other) const override {
    const Gemm& gemm = as<Gemm>(call);
    return same_strides(gemm.a, as<Gemm>(other).a, gemm.batch, gemm.m, gemm.k) &&
           same_strides(gemm.b, as<Gemm>(other).b, gemm.batch, gemm.k, gemm.n) &&
           same_strides(gemm.d, as<Gemm>(other).d, gemm.batch, gemm.m, gemm.n);
  }

  [[nodiscard]] double guess_gpu_seconds(const Problem& call) const override {
    const Gemm& gemm = as<Gemm>(call);
    const auto elements =
        static_cast<double>(gemm.batch) * static_cast<double>((gemm.m + gemm.n) * gemm.k);
    const auto size = static_cast<double>(size_of(gemm.dtype));
    Index strides = 0;
    for (const View& view : {gemm.a, gemm.b, gemm.d}) strides |= std::max(view.row, view.col);
    const bool aligned =
        alignment_of(gemm.gpu.alignment | strides * size_of(gemm.dtype)) == kFullAlignment;
    return 3e-6 + size * (gemm.flops() / (aligned ? 1e15 : 2.5e14) + elements / 2e12);
  }

  [[nodiscard]] double gain_at_precision_high(const Problem& call) const override {
    Gemm gemm = as<Gemm>(call);
    gemm.precision_high = true;
    return int16::expected_gain(best_isa(), gemm);
  }

  [[nodiscard]] std::vector<Cut> cuts_of(Problem& problem) const override {
    Gemm& gemm = as<Gemm>(problem);
    return {{&gemm.batch, 1}, {&gemm.m, 16}, {&gemm.n, 16}};
  }

  // a, b, the bias or the scales, and the output. Scales keep the weights as small as any other b.
  [[nodiscard]] std::vector<Operand> operands_of(Problem& problem) const override {
    Gemm& gemm = as<Gemm>(problem);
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
    if (is_integer(problem.dtype)) return integer_reference(as<Gemm>(problem));
    return std::make_unique<GemmReference>(as<Gemm>(problem));
  }

  void add_backends(const std::vector<Library>& libraries, BackendList& to) const override {
    to.push_back(int16_backend());
    to.push_back(gemm_backend());
    for (const Library& library : libraries) to.push_back(blas_backend(library));
  }

  [[nodiscard]] std::uint64_t signature_of(const Problem& call) const override {
    const Gemm& gemm = as<Gemm>(call);
    Key kind{};
    for (const bool flag : {gemm.a.col == 1, gemm.b.col == 1, gemm.d.col == 1, gemm.alpha == 1,
                            gemm.beta == 0, gemm.beta == 1, gemm.c.row == 0, is_in_place(gemm)}) {
      kind.add(flag, 2);
    }
    kind.add(gemm.dtype, 16);
    kind.add(gemm.weights, 4);
    kind.add(gemm.int4.group, 512);
    return hash_of(kind.rest, gemm.batch, gemm.m, gemm.n, gemm.k);
  }

  void add_spots(const Problem& call, Spots& spots) const override {
    const Gemm& gemm = as<Gemm>(call);
    for (const auto& place : spots.pick({gemm.batch, gemm.m, gemm.n}, 3, 24))
      add_spot(gemm, place, spots);
  }

  [[nodiscard]] std::optional<Overwritten> overwritten(const Problem& call) const override {
    const Gemm& gemm = as<Gemm>(call);
    if (!is_in_place(gemm)) return std::nullopt;
    return Overwritten{gemm.d, gemm.batch, gemm.m, gemm.n, gemm.dtype};
  }

  void run_plain(const Isa& isa, const Problem& problem, int threads,
                 Scratch& scratch) const override {
    multiply(isa, plain_plan(as<Gemm>(problem)), as<Gemm>(problem), threads, scratch);
  }

  [[nodiscard]] std::vector<OrderSample> order_samples() const override {
    return {float_sample(), quantized_sample()};
  }
};

}  // namespace

const Operator& gemm_operator() {
  static const auto& description = *new GemmOperator;  // a call may come while the process exits
  return description;
}

}  // namespace gt

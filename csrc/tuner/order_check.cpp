#include "tuner/order_check.h"

#include <sstream>

#include "ops/attention/description.h"
#include "ops/conv/description.h"
#include "ops/gemm/multiply.h"
#include "ops/order.h"
#include "ops/plain.h"
#include "tuner/operands.h"

namespace gt {
namespace {

using Problems = std::vector<std::shared_ptr<Problem>>;

constexpr std::array kFloats{DType::float32, DType::bfloat16, DType::float16, DType::float64};
constexpr int kThreads = 2;

std::uint64_t mixed(std::uint64_t digest, std::uint64_t more) {
  return (digest ^ more) * 0x100000001b3U;  // as in FNV-1a
}

Gemm multiply_of(DType dtype, Sizes sizes, bool b_by_columns) {
  const auto [batch, m, n, k] = sizes;
  return {{dtype, batch, m, n, k},
          {nullptr, m * k, k, 1},
          b_by_columns ? View{nullptr, n * k, 1, k} : View{nullptr, k * n, n, 1},
          {nullptr, 0, 0, 1},
          {nullptr, m * n, n, 1}};
}

// Every height of tile, with ragged edges, and each length of segment.
Problems multiplies() {
  Problems all;
  for (const DType dtype : kFloats) {
    for (const bool by_columns : {false, true}) {
      const auto add = [&](Sizes sizes) {
        Gemm gemm = multiply_of(dtype, sizes, by_columns);
        gemm.beta = static_cast<double>(gemm.m % 2);
        all.push_back(std::make_shared<Gemm>(gemm));
      };
      for (Index m = 1; m <= 17; ++m) add({1, m, 101, 83});
      for (const Sizes& sizes : {Sizes{2, 9, 50, 600}, {1, 70, 3, 2100}, {1, 1, 33, 16400}})
        add(sizes);
    }
  }
  return all;
}

Problems quantized() {
  Problems all;
  for (const Index m : {1, 2, 5, 19}) {
    for (const DType dtype : {DType::int8, DType::uint8}) {
      all.push_back(std::make_shared<Gemm>(multiply_of(dtype, {1, m, 101, 150}, m != 2)));
    }
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
      Gemm gemm = multiply_of(dtype, {1, m, 144, 192}, true);
      gemm.weights = Weights::int8;
      all.push_back(std::make_shared<Gemm>(gemm));
      gemm.weights = Weights::int4;
      gemm.int4 = {nullptr, nullptr, 144, 192, 64, m < 5 ? 32 : 64, 0, 0, m != 2};
      all.push_back(std::make_shared<Gemm>(gemm));
    }
  }
  return all;
}

Problems attentions() {
  Problems all;
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    for (const Index m : {1, 9, 140}) {
      Attention call{{dtype, 1, m, 150, m == 9 ? 19 : 32, Op::attention}, 4, 2, m > 9};
      call.masking = m == 9 ? Masking::full : Masking::none;
      call.mask_dtype = dtype;
      lay_out(call, false);
      all.push_back(std::make_shared<Attention>(call));
    }
  }
  return all;
}

Problems convolutions() {
  Problems all;
  for (const DType dtype : kFloats) {
    for (const bool last : {false, true}) {
      Conv call{
          {dtype, 2, 9, 21, 10, Op::conv}, 2, 11, {3, 1, 1, 1}, {3, 2, 1, 1}, true, last, last};
      lay_out(call);
      all.push_back(std::make_shared<Conv>(call));
    }
  }
  return all;
}

struct Kind {
  const char* name;
  Problems (*problems)();
  std::uint64_t digest;
};

static_assert(kOrderVersion == 1, "these digests are that version's");
constexpr std::array kKinds{Kind{"multiplies", multiplies, 0x45e7fb3ec51b1163U},
                            Kind{"quantized multiplies", quantized, 0x9004f7362f67fe4eU},
                            Kind{"attention", attentions, 0xf8a01c2ae1c0f8e1U},
                            Kind{"convolutions", convolutions, 0x126034bc8526d94cU}};

Finding check_one(const Isa& isa, Problem& layout, std::uint64_t& digest) {
  layout.reproducible = true;
  const Operator& op = operator_of(layout);
  const Operands operands(layout, Flush::end);
  const auto reference = op.reference_for(operands.problem());
  for (const CallKind kind : {CallKind::unscaled, CallKind::scaled}) {
    const std::shared_ptr<Problem> call = op.copy(operands.problem());
    reference->prepare(*call, kind);
    GuardedScratch scratch(Flush::end);
    if (!run_plainly(isa, *call, kThreads, scratch)) return {Verdict::wrong, "it gave up"};
    digest = mixed(digest, digest_of_outputs(*call));
    if (Finding finding = reference->check(*call, kind); !finding.ok()) return finding;
  }
  return operands.slack_is_untouched()
             ? Finding{}
             : Finding{Verdict::out_of_bounds, "it wrote beside an output"};
}

}  // namespace

std::uint64_t digest_of_outputs(Problem& problem) {
  std::uint64_t digest = 0xcbf29ce484222325U;
  for (const Operand& operand : operator_of(problem).operands_of(problem)) {
    const auto* const bytes = static_cast<const std::uint8_t*>(*operand.address);
    for (Index at = 0; operand.is_output && at < operand.bytes; ++at)
      digest = mixed(digest, bytes[at]);
  }
  return digest;
}

std::string check_order(const Isa& isa) {
  if (exact_kernel(isa, multiply_of(DType::float32, {}, true),
                   {Method::transposed, kTransposedWidth}) == nullptr) {
    return "this processor has no fused multiply-add, which comes with AVX2";
  }
  std::ostringstream wrong;
  for (const Kind& kind : kKinds) {
    std::uint64_t digest = 0;
    for (const auto& problem : kind.problems()) {
      const Finding finding = check_one(isa, *problem, digest);
      if (!finding.ok())
        return std::string(isa.name) + " is wrong on " + kind.name + ": " + finding.detail;
    }
    if (digest != kind.digest)
      wrong << ", " << kind.name << " (digest " << std::hex << digest << ")";
  }
  if (wrong.str().empty()) return "";
  return std::string(isa.name) + " gives other bits than it should for" + wrong.str().substr(1);
}

}  // namespace gt

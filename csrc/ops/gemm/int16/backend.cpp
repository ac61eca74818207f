// Our kernels for precision="high" as a backend. A candidate's name is its plan's.
#include "ops/gemm/description.h"
#include "ops/gemm/int16/multiply.h"
#include "ops/gemm/multiply.h"
#include "ops/planned.h"

namespace gt {
namespace int16 {
namespace {

// What packing one element costs, in the multiply-adds of this arithmetic, beyond float32's own.
constexpr double kPacking = 8;
// What the end of a block costs, in steps along the depth.
constexpr double kScaling = 10;
constexpr double kWorthRacing = 0.85;
constexpr double kLikelyToWin = 1.05;

}  // namespace

bool can_multiply(const Isa& isa, const Gemm& gemm) {
  return gemm.precision_high && !gemm.reproducible && !gemm.is_quantized() &&
         gemm.dtype <= DType::float16 && isa.int16_kernel(false) != nullptr;
}

double expected_gain(const Isa& isa, const Gemm& given) {
  if (!can_multiply(isa, given) || given.flops() == 0) return 0;
  const Gemm gemm = simplified(given);
  const auto real = [](Index size) { return static_cast<double>(size); };
  const double depth = real(round_up(gemm.k, kDepthUnit)) + kScaling;
  double gain = isa.int16_kernel(false)->gain * real(gemm.k) / depth;
  if (gemm.dtype == DType::bfloat16 && isa.attention_in_pairs != nullptr) gain /= 1.7;
  return gain / (1 + kPacking / real(gemm.m) + kPacking / real(gemm.n));
}

bool crosses_first() { return (processor_features() & feature::kFastAdders) != 0; }

std::vector<Plan> plans_for(const Gemm& given) {
  const Gemm gemm = simplified(given);
  const Plan sharing_a{false, 512, 48, true, false};
  const Plan sharing_b{false, 96, 1024, false, true};
  const Plan sharing_none{false, 384, 384};
  std::vector<Plan> cuts{
      sharing_b, {false, 48, 2048, false, true}, {false, 192, 384, false, true}, sharing_a};
  if (gemm.m <= gemm.n)
    cuts = {sharing_a, {false, 256, 96, true, false}, {false, 1024, 96, true, false}, sharing_b};
  cuts.push_back(sharing_none);
  if (gemm.batch > 1) cuts = {sharing_none, {false, 192, 192}, {false, 1024, 512}};
  std::vector<Plan> plans;
  for (Plan plan : cuts) {
    for (const bool is_likelier : {true, false}) {
      plan.crossed = is_likelier == crosses_first();
      plans.push_back(plan);
    }
  }
  return plans;
}

}  // namespace int16

namespace {

class MultiplyingInt16 final : public PlannedKernel {
 public:
  static constexpr Op kOp = Op::gemm;
  static constexpr auto plan_named = int16::plan_named;
  static int& team_of(int16::Plan& plan) { return plan.threads; }

  static std::vector<int16::Plan> plans_for(const Problem& problem, const Wish& wish) {
    const double gain = int16::expected_gain(best_isa(), as<Gemm>(problem));
    if (gain == 0 || (gain < int16::kWorthRacing && !wish.exhaustive)) return {};
    return int16::plans_for(as<Gemm>(problem));
  }

  // The ordinary kernels' best guess always stays among the first two.
  static Rank rank_at(std::size_t place, const Problem& problem) {
    const bool is_likely =
        int16::expected_gain(best_isa(), as<Gemm>(problem)) > int16::kLikelyToWin;
    return rank_of(is_likely ? place : 1 + place);
  }

  explicit MultiplyingInt16(const int16::Plan& plan) : plan_(plan) {}
  [[nodiscard]] bool is_coarse() const override { return true; }
  [[nodiscard]] bool supports(const Problem& problem) const override {
    return problem.op == kOp && int16::can_multiply(best_isa(), as<Gemm>(problem));
  }
  void run(const Problem& problem, int threads, Scratch& scratch) const override {
    int16::multiply(best_isa(), plan_, as<Gemm>(problem), threads, scratch);
  }

 private:
  int16::Plan plan_;
};

}  // namespace

std::unique_ptr<Backend> int16_backend() {
  return std::make_unique<PlannedBackend<MultiplyingInt16>>();
}

}  // namespace gt

// Our own kernels as a backend. A candidate's name is its plan's.
#include <algorithm>

#include "ops/attention/attend.h"
#include "ops/attention/description.h"
#include "ops/gemm/int16/multiply.h"
#include "ops/order.h"
#include "ops/planned.h"

namespace gt {
namespace {

using Plans = std::vector<attention::Plan>;

// A cache's bucket holds every length, so none of these may be good for short ones alone.
Plans by_rows(int width) {
  return {{false, 4, 32, 1024, 128, false}, {false, width, 32, 512, 128, false},
          {false, 4, 32, 256, 256, false},  {false, 3, 32, 2048, 128, false},
          {false, 4, 32, 512, 512, false},  {false, 4, 32, 128, 64, false}};
}

// A tile of three vectors needs the fewest loads where there are only 16 registers.
Plans by_lanes(int width) {
  const int best = std::max(width, 3);
  const int other = best == 3 ? 2 : 3;
  return {{true, best, 384, 128, 128, true},  {true, best, 384, 256, 128, true},
          {true, other, 256, 128, 128, true}, {true, best, 192, 64, 128, true},
          {true, best, 768, 192, 128, true},  {true, best, 384, 256, 128, false},
          {true, 2, 128, 64, 128, true},      {true, best, 384, 64, 128, true},
          {true, best, 192, 512, 128, true},  {true, best, 384, 128, 0, true}};
}

// The order leaves only the tile, the queries in a block and the prefetching to choose.
Plans in_order() {
  return {{true, 3, 384, kKeysInOrder, 0, true},
          {true, 4, 256, kKeysInOrder, 0, true},
          {true, 2, 256, kKeysInOrder, 0, true},
          {true, 3, 384, kKeysInOrder, 0, false},
          {true, 3, 768, kKeysInOrder, 0, true}};
}

// The likeliest first.
Plans in_float32(const Attention& call) {
  const int width = best_isa().attention_steps().width;
  const Index rows = call.queries * call.group_size();
  if (call.backward || rows > 32) return by_lanes(width);
  if (rows <= 4) return by_rows(width);
  Plans plans = by_rows(width);
  Plans others = by_lanes(width);
  if (rows > 10) std::swap(plans, others);
  plans.insert(plans.begin() + 1, others.front());
  plans.push_back(others[2]);
  return plans;
}

// The best float32 plan keeps a place among the first two.
void add_int16(const Attention& call, Plans& plans) {
  constexpr Index kFewestRows = 24;
  constexpr Index kManyRows = 100;  // and keys, which pay for packing each other
  const Index rows = call.queries * call.group_size();
  if (!attention::can_use_int16(best_isa(), call) || rows < kFewestRows) return;
  const int16::Kernel& kernel = *best_isa().int16_kernel(false);
  const auto plan = [&](int queries, int keys, bool is_likelier) {
    return attention::Plan{
        true, kernel.cols / kernel.lanes,           queries, keys, 128, true, false, 0,
        true, is_likelier == int16::crosses_first()};
  };
  const bool is_likely =
      std::min(rows, call.keys) >= kManyRows && kernel.gain > 1 && !plans.front().pairs;
  plans.insert(plans.begin() + (is_likely ? 0 : 1), plan(384, 128, true));
  plans.insert(plans.begin() + 2,
               {plan(384, 128, false), plan(768, 128, true), plan(384, 64, true)});
}

class Attending final : public PlannedKernel {
 public:
  static constexpr Op kOp = Op::attention;
  static constexpr auto plan_named = attention::plan_named;
  static int& team_of(attention::Plan& plan) { return plan.threads; }

  static Plans plans_for(const Problem& problem, const Wish& /*wish*/) {
    const Attention& call = as<Attention>(problem);
    if (call.reproducible) return in_order();
    const bool has_pairs =
        best_isa().attention_in_pairs != nullptr && !call.backward && call.dtype == DType::bfloat16;
    Plans plans;
    for (const attention::Plan& plan : in_float32(call)) {
      if (has_pairs && plan.by_lanes) plans.emplace_back(plan).pairs = true;
      plans.push_back(plan);
    }
    add_int16(call, plans);
    return plans;
  }

  explicit Attending(const attention::Plan& plan) : plan_(plan) {}
  [[nodiscard]] bool is_coarse() const override { return plan_.in_int16; }
  [[nodiscard]] bool supports(const Problem& problem) const override {
    if (problem.op != kOp) return false;
    const Attention& call = as<Attention>(problem);
    return std::min({call.batch, call.queries, call.keys, call.head_size}) > 0 &&
           attention::fits_scratch(call) &&
           (!plan_.in_int16 || attention::can_use_int16(best_isa(), call));
  }
  void run(const Problem& problem, int threads, Scratch& scratch) const override {
    if (!attention::attend(best_isa(), plan_, as<Attention>(problem), threads, scratch)) {
      throw NotFinite();
    }
  }

 private:
  attention::Plan plan_;
};

}  // namespace

std::unique_ptr<Backend> attention_backend() {
  return std::make_unique<PlannedBackend<Attending>>();
}

}  // namespace gt

// Checks one instruction family's attention, with the blocks and threads around it.
//
//   attention_check results FAMILY CASES  random plans on random problems, against float64
//   attention_check order FAMILY CASES    the same bits from any plan, when reproducible
//   attention_check audit FAMILY CASES    the audit's bounds
//   attention_check threads FAMILY        the same bits on any team, and linear memory
//   attention_check exponential FAMILY    its stated error, in every rounding mode
//
// Operands lie against guard pages. Scratch comes from malloc at its exact size, and starts as NaN.
#include <omp.h>

#include <cfenv>
#include <cmath>
#include <random>

#include "audit_check.h"
#include "check.h"
#include "common/numbers.h"
#include "ops/attention/attend.h"
#include "ops/attention/description.h"
#include "tuner/operands.h"

using namespace gt;

namespace {

Attention problem_of(DType dtype, Axes sizes, Index kv_heads, Index group, bool backward) {
  Attention call{{dtype}, sizes[0], sizes[1], sizes[2], sizes[3]};
  call.heads = kv_heads * group;
  call.kv_heads = kv_heads;
  call.backward = backward;
  return call;
}

void spoil_an_element(Attention& call) {
  std::vector<Operand> outputs;
  for (const Operand& each : attention_operator().operands_of(call)) {
    if (each.is_output) outputs.push_back(each);
  }
  const Operand& output = outputs[random_bits() % outputs.size()];
  with_type(output.dtype, [&](auto type) {
    using T = decltype(type);
    T& element = static_cast<T*>(*output.address)[random_bits() % (output.bytes / sizeof(T))];
    element = narrow<T>(widen(element) + 0.02F * (1 + std::abs(widen(element))));
  });
}

struct Outcome {
  Bytes outputs;
  Index scratch_bytes = 0;
};

Outcome run(const Isa& isa, const attention::Plan& plan, Attention call, int threads,
            CallKind kind) {
  start_case(name_of(plan), call, threads);
  lay_out(call, false);
  const Operands operands(call, kind == CallKind::unscaled ? Flush::end : Flush::start);
  call = as<Attention>(operands.problem());
  const auto reference = attention_operator().reference_for(call);
  reference->prepare(call, kind);
  ExactScratch scratch;
  require(attention::attend(isa, plan, call, threads, scratch), "it gave up");
  const Finding finding = reference->check(call, kind);
  require(finding.ok(), finding.detail.c_str());
  require(operands.slack_is_untouched(), "it wrote beside an output");

  Outcome outcome;
  for (const Bytes& each : scratch.taken) outcome.scratch_bytes += each.size();
  for (const Operand& each : attention_operator().operands_of(call)) {
    const auto* const data = static_cast<const unsigned char*>(*each.address);
    if (each.is_output) outcome.outputs.insert(outcome.outputs.end(), data, data + each.bytes);
  }
  if (kind == CallKind::unscaled) {
    spoil_an_element(call);
    require(!reference->check(call, kind).ok(), "the reference lets a wrong element pass");
  }
  return outcome;
}

Attention random_problem(bool backward) {
  const Axes sizes{size_up_to(2), size_up_to(pick({6, 40, 150})), size_up_to(pick({40, 300})),
                   pick<Index>({size_up_to(40), 16, 32, 64})};
  Attention call = problem_of(pick({DType::float32, DType::bfloat16, DType::float16}), sizes,
                              size_up_to(2), size_up_to(5), backward);
  call.causal = pick({false, true});
  call.masking = pick({Masking::none, Masking::keys, Masking::queries, Masking::full});
  return call;
}

attention::Plan any_plan() {
  return {pick({false, true}),      pick({2, 3, 4}),       pick({1, 32, 50, 384}),
          pick({1, 20, 64, 256}),   pick({0, 1, 16, 128}), pick({false, true}),
          pick({false, true, true})};
}

Outcome run_any_plan(const Isa& isa, const Attention& call, CallKind kind) {
  const attention::Plan plan = any_plan();
  return run(isa, plan, call, pick({1, 2, 3, 7}), kind);
}

// Hides a run of each row's keys, and some others, as masks usually do.
void hide_keys(const Attention& call, float hidden) {
  const Index columns = call.mask_columns();
  const Index rows = call.mask.row == 0 ? 1 : call.queries;
  with_type(call.mask_dtype, [&](auto type) {
    using T = decltype(type);
    for (Index at = 0; at < rows * columns; ++at) {
      if (at % columns > columns / 2 || random_bits() % 8 == 0)
        static_cast<T*>(call.mask.data)[at] = narrow<T>(hidden);
    }
  });
}

void check_audits(const Isa& isa, int cases) {
  while (cases-- > 0) {
    Attention layout = random_problem(pick({false, false, true}));
    layout.reproducible = !layout.backward && pick({false, false, true});
    layout.mask_dtype = pick({layout.dtype, DType::float32});
    lay_out(layout, pick({false, true}));
    const attention::Plan plan = any_plan();
    const int threads = pick({1, 1, 3});
    start_case(name_of(plan), layout, threads);
    const auto attend = [&](const Problem& call) {
      ExactScratch scratch;
      return attention::attend(isa, plan, as<Attention>(call), threads, scratch);
    };
    const auto prepare = [&](Problem& problem, Values style) {
      Attention& call = as<Attention>(problem);
      call.scale = 1 / std::sqrt(call.head_size);
      if (style != Values::ordinary) {
        call.scale = pick({call.scale, call.scale, -3.0, 100.0, 1e-20});
        hide_keys(call, pick({-INFINITY, -3.38e38F, -1e4F, 0.F}));
      }
      Attention forward = call;
      forward.backward = false;
      if (call.backward && (style == Values::ordinary || pick({false, true, true})))
        attend(forward);
    };
    check_audit(layout, prepare, attend);
  }
  require_spots_on_all_values();
}

void check_results(const Isa& isa, int cases) {
  while (cases-- > 0) {
    const Attention call = random_problem(pick({false, false, true}));
    run_any_plan(isa, call, pick({CallKind::unscaled, CallKind::scaled}));
  }
}

void check_order(const Isa& isa, int cases) {
  while (cases-- > 0) {
    Attention call = random_problem(false);
    call.reproducible = true;
    const CallKind kind = pick({CallKind::unscaled, CallKind::scaled});
    require(run_any_plan(isa, call, kind).outputs == run_any_plan(isa, call, kind).outputs,
            "bits that depend on the plan");
  }
}

void check_threads(const Isa& isa) {
  const attention::Plan by_lanes{true, 2, 128, 64, 64, true};
  const attention::Plan by_rows{false, 4, 32, 128, 64, true};
  const auto kind = CallKind::unscaled;
  for (const int threads : {2, 7, 64}) {
    for (const auto& [plan, call] :
         {std::pair{by_rows, problem_of(DType::float32, {1, 1, 8200, 64}, 1, 4, false)},
          std::pair{by_lanes, problem_of(DType::bfloat16, {1, 40, 4100, 32}, 1, 2, false)},
          std::pair{by_lanes, problem_of(DType::float32, {2, 300, 300, 32}, 3, 1, false)},
          std::pair{by_lanes, problem_of(DType::float32, {1, 700, 300, 32}, 1, 3, true)}}) {
      const Outcome shared = run(isa, plan, call, threads, kind);
      const Outcome alone = run(isa, plan, call, 1, kind);
      require(shared.scratch_bytes > alone.scratch_bytes * std::min(threads, 16) * 0.4,
              "few threads have work");
      omp_set_max_active_levels(0);  // one thread now runs every part, in order
      require(run(isa, plan, call, threads, kind).outputs == shared.outputs, "other bits");
      omp_set_max_active_levels(1);
    }
  }
  for (const bool backward : {false, true}) {
    const auto bytes_at = [&](Index length) {
      const Attention call = problem_of(DType::float32, {1, length, length, 8}, 1, 1, backward);
      return run(isa, by_lanes, call, 2, kind).scratch_bytes;
    };
    require(bytes_at(2048) <= 2 * bytes_at(1024), "memory grows faster than the length");
  }
}

void check_exponential(const Isa& isa) {
  constexpr int kCount = 1 << 18;
  current_case = "the exponential";
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
    std::vector<float> scores(kCount);
    for (int i = 0; i < kCount; ++i) scores[i] = -90.F * i / kCount;
    std::vector<float> weights = scores;
    float highest = 0, total = 0, keep = 0;
    std::fesetround(mode);
    isa.attention_steps().weigh(weights.data(), kCount, {&highest, &total, &keep}, nullptr, 0);
    std::fesetround(FE_TONEAREST);
    require(weights[0] == 1, "e^0 is not 1");
    for (int i = 0; i < kCount; ++i) {
      const double x = scores[i];
      const double allowed = x < -80 ? 1 : 3e-7 + 1.3e-7 * std::abs(x);
      require(std::abs(weights[i] / std::exp(x) - 1) <= allowed, "beyond its stated error");
    }
  }
}

}  // namespace

int main(int count, char** arguments) {
  return run_check(count, arguments,
                   {{"results", check_results}, {"order", check_order}, {"audit", check_audits}},
                   {{"threads", check_threads}, {"exponential", check_exponential}});
}

// Checks one instruction family's kernels for precision="high".
//
//   int16_check results FAMILY CASES  random plans on random problems, against their references
//   int16_check audit FAMILY CASES    the stated bound, on any values and in any rounding mode
//   int16_check special FAMILY CASES  outliers, zeros, values that cannot be scaled, hidden keys
//
// Scratch comes from malloc at its exact size, and starts as NaN.
#include <cmath>

#include "audit_check.h"
#include "check.h"
#include "ops/attention/attend.h"
#include "ops/attention/description.h"
#include "ops/gemm/int16/multiply.h"
#include "tuner/operands.h"

using namespace gt;

namespace {

DType any_dtype() {
  return pick({DType::float32, DType::float32, DType::bfloat16, DType::float16});
}

View any_view(Index rows, Index cols) {
  const Index step = pick({1, 1, 1, 1, 2});
  const Index pad = pick({0, 3});
  View view =
      pick({View{nullptr, 0, cols * step + pad, step}, View{nullptr, 0, step, rows * step + pad}});
  view.batch = view.extent(1, rows, cols);
  return view;
}

Gemm any_multiply() {
  Gemm gemm{{any_dtype()},
            pick({1, 1, 1, 3}),
            size_up_to(pick({12, 110})),
            size_up_to(130),
            pick<Index>({size_up_to(40), size_up_to(900), 64, 384, 768})};
  gemm.precision_high = true;
  gemm.a = any_view(gemm.m, gemm.k);
  gemm.b = any_view(gemm.k, gemm.n);
  gemm.d = any_view(gemm.m, gemm.n);
  if (pick({false, false, true})) gemm.b.batch = 0;
  if (random_bits() % 8 == 0) gemm.a.col = 0;
  if (random_bits() % 8 == 0) gemm.b.row = 0;
  gemm.c = {nullptr, 0, 0, 1};
  gemm.beta = pick({0, 1});
  return gemm;
}

Attention any_attention() {
  Attention call{{any_dtype()},
                 size_up_to(2),
                 size_up_to(pick({6, 40, 150})),
                 size_up_to(pick({40, 300})),
                 pick<Index>({size_up_to(90), 16, 32, 64})};
  call.precision_high = true;
  call.kv_heads = size_up_to(2);
  call.heads = call.kv_heads * size_up_to(3);
  call.causal = pick({false, true});
  call.masking = pick({Masking::none, Masking::keys, Masking::queries, Masking::full});
  call.scale = 0.125;
  lay_out(call, false);
  return call;
}

std::shared_ptr<Problem> any_problem(int turn) {
  if (turn % 3 == 0) return std::make_shared<Attention>(any_attention());
  return std::make_shared<Gemm>(any_multiply());
}

// False if it gives up.
bool run_any_plan(const Isa& isa, const Problem& call) {
  const int threads = pick({1, 2, 3, 7});
  const bool crossed = pick({false, true});
  ExactScratch scratch;
  if (call.op == Op::attention) {
    const attention::Plan plan{true,
                               2,
                               pick({1, 50, 384}),
                               pick({1, 64, 256}),
                               pick({0, 16, 128}),
                               pick({false, true}),
                               false,
                               0,
                               true,
                               crossed};
    start_case(name_of(plan), call, threads);
    return attention::attend(isa, plan, as<Attention>(call), threads, scratch);
  }
  const int16::Plan plan{crossed, pick({1, 20, 512}), pick({1, 48, 1024}), pick({false, true}),
                         pick({false, true})};
  start_case(name_of(plan), call, threads);
  int16::multiply(isa, plan, as<Gemm>(call), threads, scratch);
  return true;
}

void check_results(const Isa& isa, int cases) {
  int beyond_the_usual_bound = 0;
  for (int turn = 0; turn < cases; ++turn) {
    const auto layout = any_problem(turn);
    const Operator& op = operator_of(*layout);
    const Operands operands(*layout, pick({Flush::start, Flush::end}));
    const auto reference = op.reference_for(operands.problem());
    const CallKind kind = pick({CallKind::unscaled, CallKind::scaled});
    const auto finding_after = [&](const auto& change) {
      const auto call = op.copy(operands.problem());
      reference->prepare(*call, kind);
      require(run_any_plan(isa, *call), "it gave up");
      change(*call);
      return reference->check(*call, kind);
    };
    const Finding finding = finding_after([](Problem&) {});
    require(finding.ok(), finding.detail.c_str());
    require(operands.slack_is_untouched(), "it wrote beside an output");
    if (!finding_after([](Problem& call) { call.precision_high = false; }).ok())
      ++beyond_the_usual_bound;
    const auto spoil_the_first = [&](Problem& call) {
      void* const first =
          call.op == Op::gemm ? as<Gemm>(call).d.data : as<Attention>(call).out.data;
      with_type(call.dtype, [&](auto type) {
        auto& element = *static_cast<decltype(type)*>(first);
        const float more = call.op == Op::gemm ? 4 + std::abs(widen(element)) : 0.1F;
        element = narrow<decltype(type)>(widen(element) + more);
      });
    };
    if (size_of(layout->dtype) == 4)
      require(!finding_after(spoil_the_first).ok(), "the reference lets a wrong element pass");
  }
  require(beyond_the_usual_bound > cases / 5, "ordinary kernels get the coarse bound too");
}

void check_audits(const Isa& isa, int cases) {
  while (cases-- > 0) {
    const auto prepare = [&](Problem& call, Values style) {
      if (call.op != Op::gemm) return;
      Gemm& gemm = as<Gemm>(call);
      gemm.alpha = style == Values::ordinary ? 0.5 : pick({1.0, -0.3, 65504.0, 2e-30});
      if (pick({false, true})) gemm.c = gemm.d;
    };
    check_audit(*any_problem(cases), prepare,
                [&](const Problem& call) { return run_any_plan(isa, call); });
  }
  require_spots_on_all_values();
}

// A float32 `linear` with random values, which a check then changes.
struct Linear {
  Index m = 1 + size_up_to(60), n = size_up_to(100), k = pick({64, 300, 384, 1000});
  std::vector<float> a = random(m * k), b = random(n * k), d = random(m * n);

  static std::vector<float> random(Index count) {
    std::vector<float> values(count);
    for (float& value : values) value = uniform();
    return values;
  }

  void run(const Isa& isa) {
    Gemm gemm{{DType::float32}, 1, m, n, k, {a.data(), 0, k, 1}, {b.data(), 0, 1, k}};
    gemm.d = {d.data(), 0, n, 1};
    gemm.precision_high = true;
    run_any_plan(isa, gemm);
  }

  // `allowed` is relative to the square root of the sum of the terms' squares, as TF32's error is.
  void require_within(double allowed, const char* otherwise) const {
    for (Index at = 0; at < m * n; ++at) {
      double sum = 0, squares = 0;
      for (Index p = 0; p < k; ++p) {
        const double term = double{a[at / n * k + p]} * b[at % n * k + p];
        sum += term;
        squares += term * term;
      }
      require(std::isfinite(sum) ? std::abs(d[at] - sum) <= allowed * std::sqrt(squares)
                                 : d[at] == sum || (std::isnan(sum) && std::isnan(d[at])),
              otherwise);
    }
  }
};

void check_special_multiplies(const Isa& isa) {
  constexpr double kAllowed = 1.5e-3;
  Linear with_outliers;  // whose weights are as much smaller, so that the others still count
  for (int count = pick({1, 2, 5}); count > 0; --count) {
    const Index p = random_bits() % with_outliers.k;
    for (Index i = 0; i < with_outliers.m; ++i)
      with_outliers.a[i * with_outliers.k + p] = 3000 + 500 * uniform();
    for (Index j = 0; j < with_outliers.n; ++j) with_outliers.b[j * with_outliers.k + p] *= 1e-3F;
  }
  with_outliers.run(isa);
  with_outliers.require_within(kAllowed, "outliers have spoilt the other elements");

  Linear odd;
  std::vector<float>& operand = pick({false, true}) ? odd.a : odd.b;
  float* const line = operand.data() + random_bits() % (operand.size() / odd.k) * odd.k;
  const float factor = pick({0.F, 1e-41F, 1e-30F, 1e-17F, 1e-13F, 1e13F, 1e17F, 1e35F, 1.F, 1.F});
  for (Index p = 0; p < odd.k; ++p) line[p] *= factor;
  if (factor == 1) line[random_bits() % odd.k] = pick({INFINITY, -INFINITY, NAN});
  odd.run(isa);
  odd.require_within(factor == 1e-41F ? 0.02 : kAllowed, "a line that is not as in float32");
}

// A query's output keeps its bits, whatever the keys and values that it does not see.
void check_unseen_keys(const Isa& isa) {
  Attention call = any_attention();
  call.dtype = DType::float32;
  call.batch = call.heads = call.kv_heads = 1;
  call.queries = call.keys = 2 + size_up_to(200);
  call.causal = true;
  call.masking = Masking::none;
  lay_out(call, false);
  std::vector<std::vector<float>> memory;
  for (const Operand& operand : attention_operator().operands_of(call))
    *operand.address = memory.emplace_back(Linear::random(operand.bytes / 4)).data();
  const Index seen = size_up_to(call.keys - 1) * call.head_size;
  const auto* const out = static_cast<float*>(call.out.data);
  const auto same_plan = random_bits;
  require(run_any_plan(isa, call), "it gave up");
  const std::vector<float> before(out, out + seen);
  for (Index at = seen; at < call.keys * call.head_size; ++at) {
    static_cast<float*>(call.key.data)[at] *= -3;
    static_cast<float*>(call.value.data)[at] *= 1e9F;
  }
  random_bits = same_plan;
  require(run_any_plan(isa, call), "it gave up");
  require(before == std::vector(out, out + seen), "an unseen key has changed an output");
}

void check_special_values(const Isa& isa, int cases) {
  while (cases-- > 0) {
    check_special_multiplies(isa);
    check_unseen_keys(isa);
  }
}

}  // namespace

int main(int count, char** arguments) {
  return run_check(
      count, arguments,
      {{"results", check_results}, {"audit", check_audits}, {"special", check_special_values}}, {});
}

// Checks one instruction family's quantized multiplies, and its convolutions on slabs.
//
//   operator_check results FAMILY CASES  random plans on random problems, against their references
//   operator_check order FAMILY CASES    the same bits from any plan, when reproducible
//   operator_check audit FAMILY CASES    the audit's bounds, on these and on plain multiplies
//   operator_check digests FAMILY        the reproducible mode's own check, of all operators
//   operator_check extremes FAMILY       integers that would saturate, and sums that wrap around
//
// Operands lie against guard pages. Scratch comes from malloc at its exact size, and starts as NaN.
#include <cmath>

#include "audit_check.h"
#include "check.h"
#include "common/numbers.h"
#include "ops/conv/description.h"
#include "ops/conv/slabs.h"
#include "ops/gemm/multiply.h"
#include "tuner/operands.h"
#include "tuner/order_check.h"

using namespace gt;

namespace {

void spoil_an_element(const Operand& output) {
  const Index place = random_bits() % (output.bytes / size_of(output.dtype));
  if (is_integer(output.dtype)) {
    static_cast<Int32*>(*output.address)[place] ^= 1U << random_bits() % 32;
    return;
  }
  with_type(output.dtype, [&](auto type) {
    using T = decltype(type);
    T& element = static_cast<T*>(*output.address)[place];
    element = narrow<T>(widen(element) + 40);
  });
}

// Returns a digest of the output.
std::uint64_t run_any_plan(const Isa& isa, const Problem& layout) {
  const int threads = pick({1, 2, 3, 7});
  const conv::Plan plan{pick({1, 40, 256}), random_plan()};
  start_case(name_of(plan), layout, threads);
  const Operator& op = operator_of(layout);
  const Operands operands(layout, pick({Flush::start, Flush::end}));
  const auto call = op.copy(operands.problem());
  const auto reference = op.reference_for(*call);
  reference->prepare(*call, CallKind::unscaled);
  ExactScratch scratch;
  if (call->op == Op::conv) {
    conv::convolve(isa, plan, as<Conv>(*call), threads, scratch);
  } else {
    multiply(isa, plan.multiply, as<Gemm>(*call), threads, scratch);
  }
  const std::uint64_t digest = digest_of_outputs(*call);
  const Finding finding = reference->check(*call, CallKind::unscaled);
  require(finding.ok(), finding.detail.c_str());
  require(operands.slack_is_untouched(), "it wrote beside the output");
  spoil_an_element(op.operands_of(*call).back());
  require(!reference->check(*call, CallKind::unscaled).ok(),
          "the reference lets a wrong element pass");
  return digest;
}

View random_view(Index rows, Index cols) {
  const Index step = pick({1, 1, 1, 2});
  const Index pad = pick({0, 3});
  return pick(
      {View{nullptr, 0, cols * step + pad, step}, View{nullptr, 0, step, rows * step + pad}});
}

Gemm quantized(int kind) {
  Gemm gemm{{pick({DType::float32, DType::bfloat16, DType::float16})},
            1,
            size_up_to(pick({5, 40})),
            size_up_to(170),
            size_up_to(pick({70, 600}))};
  if (kind == 0) {
    gemm.dtype = pick({DType::int8, DType::uint8});
    gemm.a = random_view(gemm.m, gemm.k);
    gemm.b = random_view(gemm.k, gemm.n);
  } else {
    gemm.weights = kind == 1 ? Weights::int8 : Weights::int4;
    if (Int4Weights& b = gemm.int4; kind == 2) {
      b.group = pick({32, 64, 128, 256});
      b.block = pick({16, 32, 64});
      b.halves = b.block > 16 && pick({false, true, true});
      gemm.n = b.n = round_up(gemm.n, 16);
      gemm.k = b.k = round_up(gemm.k, b.group);
    }
    gemm.a = {nullptr, 0, gemm.k + pick({0, 3}), 1};
    gemm.b = {nullptr, 0, 1, gemm.k};
    gemm.c = {nullptr, 0, 0, 1};
  }
  gemm.d = {nullptr, 0, gemm.n, 1};
  return gemm;
}

Conv convolution() {
  const bool is_pointwise = pick({false, false, false, true});
  const auto window = [&] {
    return is_pointwise ? Window{}
                        : Window{pick({1, 2, 3, 3, 9}), pick({1, 1, 2, 4}), pick({0, 1, 5}),
                                 pick({1, 1, 2})};
  };
  Conv call{{static_cast<DType>(random_bits() % 4)}, pick({1, 1, 3})};
  call.out_channels = size_up_to(50);
  call.in_channels = size_up_to(pick({4, 20}));
  call.dims = pick({1, 2, 2});
  const auto size = [](const Window& of, Index most) {
    return std::max<Index>(of.shortest() - 1, 0) + size_up_to(most);
  };
  call.down = window();
  call.height = size(call.down, call.dims == 1 ? 300 : 14);
  if (call.dims == 2) call.width = size(call.across = window(), 20);
  call.has_bias = pick({false, true});
  call.input_last = pick({false, true});
  call.weight_last = call.dims == 2 && pick({false, true});
  lay_out(call);
  if (pick({false, false, true})) {  // a slice of a larger input
    call.input = Images::dense(call.in_channels + 1,
                               {1, call.height + 2, call.width + (call.dims - 1)}, call.input_last);
  }
  return call;
}

std::shared_ptr<Problem> random_problem(int kind) {
  if (kind < 3) return std::make_shared<Gemm>(quantized(kind));
  return std::make_shared<Conv>(convolution());
}

void check_results(const Isa& isa, int cases) {
  while (cases-- > 0) run_any_plan(isa, *random_problem(cases % 4));
}

void check_any_plans_order(const Isa& isa, int cases) {
  while (cases-- > 0) {
    const auto problem = random_problem(cases % 4);
    problem->reproducible = true;
    require(run_any_plan(isa, *problem) == run_any_plan(isa, *problem),
            "bits that depend on the plan");
  }
}

Gemm plain_multiply() {
  Gemm gemm{{static_cast<DType>(random_bits() % 4)},
            pick({1, 1, 3}),
            size_up_to(pick({5, 40})),
            size_up_to(100),
            size_up_to(pick({4, 70, 3000}))};
  gemm.a = random_view(gemm.m, gemm.k);
  gemm.b = random_view(gemm.k, gemm.n);
  gemm.d = random_view(gemm.m, gemm.n);
  gemm.a.batch = gemm.a.extent(1, gemm.m, gemm.k);
  gemm.d.batch = gemm.d.extent(1, gemm.m, gemm.n);
  gemm.c = {nullptr, 0, 0, 1};
  gemm.alpha = pick({1.0, 1.0, -0.3, 65504.0, 2e-30});
  gemm.beta = pick({0.0, 1.0, -0.7, 65504.0, 2e-30});
  return gemm;
}

void check_audits(const Isa& isa, int cases) {
  while (cases-- > 0) {
    const bool is_plain = cases % 8 >= 4;
    const auto layout =
        is_plain ? std::make_shared<Gemm>(plain_multiply()) : random_problem(cases % 4);
    layout->reproducible = pick({false, true});
    const int threads = pick({1, 1, 3});
    const conv::Plan plan{pick({1, 40, 256}), random_plan()};
    start_case(name_of(plan), *layout, threads);
    const auto prepare = [&](Problem& call, Values style) {
      if (!is_plain) return;
      Gemm& gemm = as<Gemm>(call);
      if (style == Values::ordinary) gemm.alpha = 0.5, gemm.beta = gemm.beta != 0 ? -2 : 0;
      if (pick({false, true})) gemm.c = gemm.d;
    };
    check_audit(*layout, prepare, [&](const Problem& call) {
      ExactScratch scratch;
      try {
        if (call.op == Op::conv) conv::convolve(isa, plan, as<Conv>(call), threads, scratch);
        if (call.op == Op::gemm) multiply(isa, plan.multiply, as<Gemm>(call), threads, scratch);
        return true;
      } catch (const NotFinite&) {
        return false;
      }
    });
  }
  require_spots_on_all_values();
}

void check_digests(const Isa& isa) {
  const std::string wrong = check_order(isa);
  require(wrong.empty(), wrong.c_str());
}

void check_extremes(const Isa& isa) {
  constexpr Index kDepth = 140001;  // enough for the largest sums to overflow
  for (const int left : {-128, 127, 255}) {
    for (const int right : {-128, 127}) {
      for (const Method method : {Method::dot, Method::packed}) {
        Gemm gemm{{left > 127 ? DType::uint8 : DType::int8}, 1, 3, 2, kDepth};
        Bytes a(gemm.m * kDepth, left);
        Bytes b(gemm.n * kDepth, right);
        std::vector<Int32> d(gemm.m * gemm.n);
        gemm.a = {a.data(), 0, kDepth, 1};
        gemm.b = {b.data(), 0, 1, kDepth};
        gemm.d = {d.data(), 0, gemm.n, 1};
        const Plan plan{method, method == Method::dot ? kMaxWidth : kCommonWidth};
        start_case(name_of(plan), gemm, 1);
        ExactScratch scratch;
        multiply(isa, plan, gemm, 1, scratch);
        require(d == std::vector(d.size(), static_cast<Int32>(kDepth * left * right)), "not exact");
      }
    }
  }
}

}  // namespace

int main(int count, char** arguments) {
  return run_check(
      count, arguments,
      {{"results", check_results}, {"order", check_any_plans_order}, {"audit", check_audits}},
      {{"extremes", check_extremes}, {"digests", check_digests}});
}

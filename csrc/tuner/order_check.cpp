#include "tuner/order_check.h"

#include <sstream>

#include "ops/gemm/multiply.h"
#include "tuner/operands.h"

namespace gt {
namespace {

constexpr int kThreads = 2;

std::uint64_t mixed(std::uint64_t digest, std::uint64_t more) {
  return (digest ^ more) * 0x100000001b3U;  // as in FNV-1a
}

Finding check_one(const Isa& isa, Problem& layout, std::uint64_t& digest) {
  layout.reproducible = true;
  const Operator& op = operator_of(layout);
  const Operands operands(layout, Flush::end);
  const auto reference = op.reference_for(operands.problem());
  for (const CallKind kind : {CallKind::unscaled, CallKind::scaled}) {
    const std::shared_ptr<Problem> call = op.copy(operands.problem());
    reference->prepare(*call, kind);
    GuardedScratch scratch(Flush::end);
    try {
      op.run_plain(isa, *call, kThreads, scratch);
    } catch (const NotFinite&) {
      return {Verdict::wrong, "it gave up"};
    }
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
  if (exact_kernel(isa, Gemm{}, {Method::transposed, kTransposedWidth}) == nullptr) {
    return "this processor has no fused multiply-add, which comes with AVX2";
  }
  std::ostringstream wrong;
  for (const Operator* op : kOperators) {
    for (const auto& [name, wanted, problems] : op->order_samples()) {
      std::uint64_t digest = 0;
      for (const auto& problem : problems) {
        const Finding finding = check_one(isa, *problem, digest);
        if (!finding.ok())
          return std::string(isa.name) + " is wrong on " + name + ": " + finding.detail;
      }
      if (digest != wanted) wrong << ", " << name << " (digest " << std::hex << digest << ")";
    }
  }
  if (wrong.str().empty()) return "";
  return std::string(isa.name) + " gives other bits than it should for" + wrong.str().substr(1);
}

}  // namespace gt

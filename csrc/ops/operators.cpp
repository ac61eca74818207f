#include "ops/operators.h"

#include "ops/attention/description.h"
#include "ops/conv/description.h"
#include "ops/gemm/description.h"

namespace gt {

const Operator& operator_of(const Problem& problem) {
  static const std::array kByOp{&gemm_operator(), &attention_operator(), &conv_operator()};
  return *kByOp[static_cast<std::size_t>(problem.op)];
}

}  // namespace gt

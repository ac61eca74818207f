#include "operators/attention/description.h"
#include "operators/conv/description.h"
#include "operators/gemm/description.h"

namespace gt {

const Operator& operator_of(const Problem& problem) {
  static const std::array kByOp{&gemm_operator(), &attention_operator(), &conv_operator()};
  return *kByOp[static_cast<std::size_t>(problem.op)];
}

}  // namespace gt

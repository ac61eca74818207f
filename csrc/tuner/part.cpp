#include "tuner/part.h"

#include <algorithm>
#include <cmath>

namespace gt {

// Whole matrices while there are several, then whole rows, then columns.
std::shared_ptr<Problem> part_of(const Problem& whole, double share) {
  const Operator& op = operator_of(whole);
  std::shared_ptr<Problem> part = op.copy(whole);
  double left = share;
  for (Index* size : {&part->batch, &part->m, &part->n}) {
    const double wanted = static_cast<double>(*size) * left;
    const Index least = size == &part->m ? op.fewest_rows(*part) : 1;
    const Index unit = size == &part->batch ? 1 : 16;
    *size = std::min(*size, round_up(std::max(static_cast<Index>(std::ceil(wanted)), least), unit));
    left = std::min(1.0, wanted / static_cast<double>(*size));
  }
  return part;
}

}  // namespace gt

// One task's sums, and their way to the output.
#pragma once

#include "ops/conv/planes/cutting.h"

namespace gt::conv {

// [channel][output phase][sheet][the box's long row]
class Outputs {
 public:
  Outputs(const Cutting& cutting, Arena& arena);

  [[nodiscard]] float* sums_of(Index channel) const { return sums_ + channel * stride_; }
  [[nodiscard]] Index stride() const { return stride_; }
  // Adds the bias. False if a value is not finite.
  [[nodiscard]] bool write(const Task& task) const;

 private:
  const Cutting& cutting_;
  Index stride_;
  float *sums_, *bias_;
};

// So many elements of the bias as float32, or zeros. There must be room for a vector more.
void load_bias(const Steps& steps, const Pass& pass, Index first, Index count, float* to);

}  // namespace gt::conv

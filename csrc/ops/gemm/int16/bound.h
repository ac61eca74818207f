// The most that rounding to 16-bit integers changes a sum of products, on any values and in any
// rounding mode. docs/reference/precision.md states it for users.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/gemm/int16/packed.h"

namespace gt::int16 {

// Takes the terms of one sum, in their order.
class Bound {
 public:
  explicit Bound(Index terms) : depth_(terms > 0 ? block_depth(terms) : 1) {}

  void add(double a, double b) {
    a_.add(a);
    b_.add(b);
    if (++count_ < depth_) return;
    before_ = error();
    a_ = b_ = {};
    count_ = 0;
  }

  // Leaving outliers apart only makes a step finer.
  [[nodiscard]] double error() const {
    const double both = static_cast<double>(count_) * a_.step() * b_.step();
    return before_ + a_.step() * b_.sizes + b_.step() * a_.sizes + both;
  }

 private:
  struct Line {
    double sizes = 0, squares = 0, largest = 0;

    void add(double value) {
      sizes += std::abs(value);
      squares += value * value;
      largest = std::max(largest, std::abs(value));
    }
    // A kernel works it out in float32.
    [[nodiscard]] double step() const {
      return 1.01 * std::max(std::sqrt(squares) / kLongestLine, largest / kLargestElement);
    }
  };

  Index depth_;
  Index count_ = 0;
  Line a_, b_;
  double before_ = 0;
};

// Of a line of so many random values from -1 to 1, or of equal ones.
inline double usual_step(Index terms, bool are_equal) {
  const auto depth = static_cast<double>(std::min(terms, block_depth(std::max<Index>(terms, 1))));
  return std::max(std::sqrt(are_equal ? depth : depth / 3) / kLongestLine, 1.0 / kLargestElement);
}

}  // namespace gt::int16

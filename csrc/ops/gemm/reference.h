// A matrix multiply's reference, in float64, and its tolerance.
//
// A full one would cost more than the race. Instead each row of the output is cut into segments,
// and each segment's randomly weighted sum is compared with a @ (b @ weights), which covers every
// element at a fraction of the cost. Corners and random elements are also checked one by one. In a
// small problem a segment is one element.
#pragma once

#include <cmath>
#include <vector>

#include "common/operator.h"
#include "ops/gemm/problem.h"

namespace gt {

// The error allowed in one element is `absolute + relative * |value|`: one rounding to the output
// type, and summing k random terms in any order in the accumulator type.
struct Tolerance {
  double absolute;
  double relative;
  double of_product = 0;  // relative to the value without its addend, if that is rounded too
  // For rounding the operands to 16-bit integers: eight times the spread of that error. In a sum of
  // elements, these add up as squares.
  double of_operands = 0;

  explicit Tolerance(const Gemm& gemm);

  [[nodiscard]] double of(double value, double addend) const {
    return absolute + relative * std::abs(value) +
           of_product * (std::abs(value) + std::abs(addend));
  }
};

class GemmReference final : public Reference {
 public:
  explicit GemmReference(const Gemm& gemm);

  void prepare(Problem& problem, CallKind call) const override;
  // Leaves d full of NaN.
  [[nodiscard]] Finding check(const Problem& problem, CallKind call) const override;

 private:
  struct Spot {
    Index batch, row, col;
    double product;
  };
  template <class T>
  void project(const Gemm& gemm);
  template <class T>
  [[nodiscard]] Finding compare(const Gemm& gemm, CallKind call) const;

  Index segment_;
  std::vector<double> weights_;      // [n]
  std::vector<double> projections_;  // [batch, m, segments]
  std::vector<Spot> spots_;
};

}  // namespace gt

// The float64 reference, which shares no code with any kernel.
//
// A full one would cost more than the race. Instead each row of the output is cut into segments,
// and each segment's randomly weighted sum is compared with a @ (b @ weights), which covers every
// element at a fraction of the cost. Corners and random elements are also checked one by one. In a
// small problem a segment is one element.
#pragma once

#include <vector>

#include "gemm.h"
#include "tuner/verdict.h"

namespace gt {

// The two ways a candidate is called: as the problem says, and with other scalars, adding to an
// output that already holds values.
enum class Call : std::uint8_t { plain, scaled };

class Reference {
 public:
  // Reads a and b. Later calls may pass other operands with the same values.
  explicit Reference(const Gemm& gemm);

  // Fills the whole extent of d with NaN, then sets up d and the scalars for the call.
  static Gemm prepare(Gemm gemm, Call call);
  // Compares d, which `prepare` set up, with the reference. Leaves it full of NaN.
  [[nodiscard]] Finding check(const Gemm& gemm, Call call) const;

 private:
  struct Spot {
    Index batch, row, col;
    double product;
  };
  template <class T>
  void project(const Gemm& gemm);
  template <class T>
  [[nodiscard]] Finding compare(const Gemm& gemm, Call call) const;

  Index segment_;
  std::vector<double> weights_;      // [n]
  std::vector<double> projections_;  // [batch, m, segments]
  std::vector<Spot> spots_;
};

}  // namespace gt

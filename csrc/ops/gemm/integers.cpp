// The reference of a multiply of integers, which allows no error at all.
//
// Each row's weighted sum is compared with a @ (b @ weights), in the arithmetic of 32 bits that
// wraps around. The weights are odd, so one wrong element always shows. Several cancel only by
// chance, and must do so under two sets of weights.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/numbers.h"
#include "ops/gemm/description.h"

namespace gt {
namespace {

constexpr int kSets = 2;
constexpr Int32 kUnwritten = 0x80808080;

class IntegerReference final : public Reference {
 public:
  explicit IntegerReference(const Gemm& gemm) {
    const auto* const a = static_cast<const std::uint8_t*>(gemm.a.data);
    const auto* const b = static_cast<const std::int8_t*>(gemm.b.data);
    for (int set = 0; set < kSets; ++set) {
      std::vector<Int32>& weights = weights_.at(set);
      for (Index j = 0; j < gemm.n; ++j) {
        weights.push_back(static_cast<Int32>(std::abs(noise(j * kSets + set)) * 0x1p31) * 2 + 1);
      }
      std::vector<Int32> folded(gemm.k);
      // In the order in which b lies in memory.
      for (Index j = 0; gemm.b.row == 1 && j < gemm.n; ++j) {
        const std::int8_t* const column = b + j * gemm.b.col;
        for (Index p = 0, k = gemm.k; p < k; ++p) folded[p] += weights[j] * column[p];
      }
      for (Index p = 0; gemm.b.row != 1 && p < gemm.k; ++p) {
        for (Index j = 0; j < gemm.n; ++j) folded[p] += weights[j] * b[gemm.b.offset(0, p, j)];
      }
      for (Index i = 0; i < gemm.m; ++i) {
        Int32 sum = 0;
        for (Index p = 0; p < gemm.k; ++p) {
          const int bits = a[gemm.a.offset(0, i, p)];
          sum += folded[p] * (gemm.dtype == DType::int8 && bits > 127 ? bits - 256 : bits);
        }
        wanted_.at(set).push_back(sum);
      }
    }
  }

  void prepare(Problem& problem, CallKind /*call*/) const override {
    const Gemm& gemm = as<Gemm>(problem);
    std::fill_n(static_cast<Int32*>(gemm.d.data), gemm.m * gemm.n, kUnwritten);
  }

  [[nodiscard]] Finding check(const Problem& problem, CallKind /*call*/) const override {
    const Gemm& gemm = as<Gemm>(problem);
    for (int set = 0; set < kSets; ++set) {
      for (Index i = 0; i < gemm.m; ++i) {
        const Int32* const row = static_cast<const Int32*>(gemm.d.data) + i * gemm.n;
        const std::vector<Int32>& weights = weights_.at(set);
        if (std::inner_product(weights.begin(), weights.end(), row, Int32{}) !=
            wanted_.at(set)[i]) {
          return {Verdict::wrong, "row " + std::to_string(i) + " of the output is not exact"};
        }
      }
    }
    return {};
  }

 private:
  std::array<std::vector<Int32>, kSets> weights_, wanted_;
};

}  // namespace

std::unique_ptr<Reference> integer_reference(const Gemm& gemm) {
  return std::make_unique<IntegerReference>(gemm);
}

}  // namespace gt

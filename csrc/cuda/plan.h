// From a problem and its steps to a list of copies, multiplies and sums. It is only arithmetic on
// sizes and offsets: no device and no address appears here.
#pragma once

#include <bitset>
#include <variant>
#include <vector>

#include "cuda/lines.h"
#include "cuda/recipe.h"

namespace gt::cuda {

// The most that one call's copies and sums may take, besides cuBLASLt's workspace.
constexpr Index kMostTemporaryBytes = Index{512} << 20;
constexpr Index kTemporaryAlignment = 256;

// Whose memory an operand lies in.
enum Base : std::uint8_t { kA, kB, kBiasVector, kD, kScalesOfA, kScalesOfB, kTemporary, kAbsent };

// By base, which of the call's own four addresses are no multiple of kFullAlignment.
using Misaligned = std::bitset<kD + 1>;

struct Operand {
  Base base = kAbsent;
  DType dtype = DType::float32;
  Index rows = 0;
  Index cols = 0;
  View strides{};
  Index offset = 0;  // in bytes
  int base_alignment = kFullAlignment;

  [[nodiscard]] Lines lines() const { return lines_of(strides, rows, cols); }
  [[nodiscard]] bool is_by_rows() const { return lines().are_rows; }
  [[nodiscard]] int address_alignment() const { return alignment_of(base_alignment | offset); }
  // Whether its address and its strides are all fully aligned.
  [[nodiscard]] bool is_aligned(Index batch) const;
  [[nodiscard]] Operand transposed() const;
  [[nodiscard]] Operand part(Index matrix, Index i, Index j, Index height, Index width) const;
};

// Both are by rows. Whatever `to` has beyond `from` is set to zero.
struct Copy {
  Operand from;
  Operand to;
  Index batch;
  bool only_to_accumulate;
};

// d = alpha * a @ b + bias and, if it accumulates, + beta * d.
struct Product {
  Index batch;
  Operand a, b, d, bias, a_scale, b_scale;
  bool accumulates;
};

// d = the sum of `count` matrices of `parts` + bias + beta * d. With a batch, there is one part.
struct Sum {
  Index batch;
  Index count;
  Operand parts, d, bias;
};

// The copies of one step do not depend on each other.
using Step = std::variant<std::vector<Copy>, Product, Sum>;

struct Plan {
  std::vector<Step> steps;
  Index temporary_bytes = 0;
  // Only the last step writes the output, so a launch that is refused leaves it as it was.
  bool writes_once = true;

  [[nodiscard]] const Product& first_product() const;
};

// Nothing if the steps do not suit the problem, or take more than kMostTemporaryBytes.
std::optional<Plan> plan_for(const Gemm& gemm, const Steps& steps, Misaligned misaligned);

}  // namespace gt::cuda

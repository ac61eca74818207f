// A few outputs of one call, worked out in float64 from the call's own inputs, each with the most
// that a right kernel can be off by. routing/audit.h compares a kernel's outputs with them.
//
// Unlike a reference's tolerance, which suits random values, these bounds hold on any values: for
// sums in any order, in any rounding mode, and whether or not denormals are flushed to zero.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "common/numbers.h"
#include "common/view.h"

namespace gt {

struct Estimate {
  double value = 0;
  double size = 0;   // of its terms together, so that a sum which cancels still has a scale
  double error = 0;  // the most that it may be off by
};

// What a type of sums can do to a value.
struct Arithmetic {
  double rounding;  // relative, in one step
  double tiny;      // more than one step loses by flushing a denormal
  double huge;      // terms that come to less overflow nowhere

  // Relative to the size of the terms. A few more steps scale the sum and add to it.
  [[nodiscard]] double error_of_sum(Index terms) const {
    return std::expm1(static_cast<double>(terms + 32) * rounding);
  }
};

constexpr Arithmetic kInFloat32{0x1p-23, 0x1p-117, 1e34};
constexpr Arithmetic kInFloat64{0x1p-51, 0x1p-1013, 1e304};  // the estimate is rounded as well

// What storing a float32 sum as `dtype` may add to its error. It is infinite if it may overflow.
inline double error_of_storing(DType dtype, const Estimate& sum) {
  const double most = std::abs(sum.value) + sum.error;
  if (dtype == DType::float16) return most < 65000 ? 0x1p-10 * most + 0x1p-24 : INFINITY;
  return dtype == DType::bfloat16 ? 0x1p-7 * most : 0;
}

struct Spot {
  const void* address;
  DType dtype;
  Estimate wanted;  // with a value of NaN, anything that is not finite will do

  [[nodiscard]] double found() const {
    if (dtype == DType::int32) return *static_cast<const Int32*>(address);
    return with_type(dtype, [&](auto type) -> double {
      return widen(*static_cast<const decltype(type)*>(address));
    });
  }

  [[nodiscard]] bool is_right() const {
    if (std::isnan(wanted.value)) return !std::isfinite(found());
    return std::abs(found() - wanted.value) <= wanted.error;
  }

  // Relative to the size of its terms, unless those are too small for the type to have digits.
  [[nodiscard]] double error() const {
    const double least = dtype == DType::float16 ? 0x1p-14 : 1e-25;
    return std::isnan(wanted.value) ? 0 : std::abs(found() - wanted.value) / (wanted.size + least);
  }
};

// Chooses the spots of one call, and collects them. The same seed chooses the same ones.
class Spots {
 public:
  using Place = std::array<Index, 3>;

  Spots(std::uint64_t seed, bool is_thorough, bool are_coarse = false)
      : drawn_(seed), is_thorough_(is_thorough), are_coarse_(are_coarse) {}

  // Whether they are for a kernel that rounds its operands.
  [[nodiscard]] bool are_coarse() const { return are_coarse_; }

  // `few` or `many` places in an array of these sizes: corners, tails and random ones. The last
  // corner comes first, since that is where every kernel has a partial tile.
  std::vector<Place> pick(const Place& sizes, int few, int many) {
    const Place last{sizes[0] - 1, sizes[1] - 1, sizes[2] - 1};
    std::vector<Place> places{
        last, anywhere(sizes), {0, 0, 0}, in_a_tail(sizes), {0, last[1], 0}, {last[0], 0, last[2]}};
    const auto count = static_cast<std::size_t>(is_thorough_ ? many : few);
    while (places.size() < count) {
      places.push_back(places.size() % 2 == 0 ? anywhere(sizes) : in_a_tail(sizes));
    }
    places.resize(count);
    return places;
  }

  Index below(Index end) {
    const double share = std::abs(noise(++drawn_));
    return std::min(static_cast<Index>(share * static_cast<double>(end)), end - 1);
  }

  // `sum` is what the kernel has before it stores it. One with no finite bound is left out.
  void add(const void* address, DType dtype, Estimate sum) {
    sum.error += error_of_storing(dtype, sum);
    if (std::isfinite(sum.value + sum.error)) all_.push_back({address, dtype, sum});
  }

  void add_not_finite(const void* address, DType dtype) {
    all_.push_back({address, dtype, {NAN, 0, 0}});
  }

  [[nodiscard]] const std::vector<Spot>& all() const { return all_; }

 private:
  static constexpr Index kTail = 16;

  Place anywhere(const Place& sizes) { return {below(sizes[0]), below(sizes[1]), below(sizes[2])}; }

  Place in_a_tail(const Place& sizes) {
    Place place = anywhere(sizes);
    const Index axis = 1 + below(2);
    place[axis] = sizes[axis] - 1 - below(std::min(sizes[axis], kTail));
    return place;
  }

  std::uint64_t drawn_;
  bool is_thorough_;
  bool are_coarse_;
  std::vector<Spot> all_;
};

// An input of a call that is also its output.
struct Overwritten {
  View view;
  Index batch, rows, cols;
  DType dtype;
};

// One number for many.
template <class... Fields>
std::uint64_t hash_of(Fields... fields) {
  std::uint64_t hash = 0;
  ((hash = (hash ^ static_cast<std::uint64_t>(fields)) * 0x9e3779b97f4a7c15U + (hash >> 32U)), ...);
  return hash;
}

}  // namespace gt

#include "cuda/ways.h"

#include <algorithm>

#include "cuda/device/arguments.h"
#include "cuda/plan.h"

namespace gt::cuda {
namespace {

constexpr Index kTile = 128;          // about what one block of cuBLASLt's computes, each way
constexpr Index kFewTiles = 64;       // leave multiprocessors idle
constexpr Index kShortestPart = 512;  // of k
constexpr Index kMostPanels = 32;

class Ways {
 public:
  explicit Ways(const Gemm& gemm) : gemm_(gemm) {
    if (gemm.gpu.alignment < kFullAlignment) misaligned_.set();
  }

  std::vector<std::string> list() {
    Steps base;
    base.fold = true;
    base.fold = fits(base);
    for (const Padding padding : {Padding::strides, Padding::sizes}) {
      Steps padded = base;
      padded.padding = padding;
      if (needs(padded) && (padding == Padding::strides || has_odd_lines())) {
        add_whole_or_in_panels(padded);
      }
    }
    const bool pads = !names_.empty();
    if (base.fold) add(base);
    add({});
    // These write the output through our own code, so its alignment does not matter to them.
    for (const Padding padding : {Padding::none, Padding::strides}) {
      base.padding = padding;
      if (padding == Padding::none || pads) add_through_float32(base);
    }
    return names_;
  }

 private:
  [[nodiscard]] bool fits(const Steps& steps) const {
    return plan_for(gemm_, steps, misaligned_).has_value();
  }

  // Without any, padding sizes would be the same as padding strides.
  [[nodiscard]] bool has_odd_lines() const {
    const Index of_a = gemm_.a.is_by_rows(gemm_.m, gemm_.k) ? gemm_.k : gemm_.m;
    const Index of_b = gemm_.b.is_by_rows(gemm_.k, gemm_.n) ? gemm_.n : gemm_.k;
    return alignment_of((of_a | of_b | gemm_.n) * size_of(gemm_.dtype)) < kFullAlignment;
  }

  // Whether the padding changes anything.
  [[nodiscard]] bool needs(const Steps& padded) const {
    Steps bare = padded;
    bare.padding = Padding::none;
    const auto with = plan_for(gemm_, padded, misaligned_);
    const auto without = plan_for(gemm_, bare, misaligned_);
    return !with || (without && with->temporary_bytes > without->temporary_bytes);
  }

  bool add(const Steps& steps) {
    const bool fitting = fits(steps);
    if (fitting) names_.push_back(name_of(steps));
    return fitting;
  }

  void add_whole_or_in_panels(Steps steps) {
    if (add(steps)) return;
    const Index rows = steps.fold && gemm_.b.batch == 0 ? gemm_.batch * gemm_.m : gemm_.m;
    std::array<std::pair<Index, Axis>, 3> axes{{{steps.fold ? 1 : gemm_.batch, Axis::matrices},
                                                {rows, Axis::rows},
                                                {gemm_.n, Axis::columns}}};
    std::sort(axes.rbegin(), axes.rend());
    for (const auto& [size, axis] : axes) {
      steps.axis = axis;
      for (Index count = 2; count <= kMostPanels; ++count) {
        steps.panel = round_up(ceil_div(size, count), axis == Axis::matrices ? 1 : 2 * kTile);
        if (steps.panel >= size || add(steps)) break;
      }
    }
  }

  void add_through_float32(Steps steps) {
    if (ceil_div(gemm_.m, kTile) * ceil_div(gemm_.n, kTile) <= kFewTiles) {
      for (const Index parts : {256, 128, 64, 16, 4}) {
        steps.parts = parts;
        if (gemm_.k >= parts * kShortestPart) add(steps);
      }
    }
    steps.parts = 1;
    steps.transpose = true;
    if (std::min(gemm_.m, gemm_.n) <= 2 * kTile) add(steps);
  }

  const Gemm& gemm_;
  Misaligned misaligned_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<std::string> ways_for(const Gemm& gemm) { return Ways(gemm).list(); }

std::vector<std::string> thin_names(Index rows, Index widest) {
  std::vector<Thin> tiles;
  for (const int warps : {8, 4, 2}) {
#define GT_LIST(height, columns, loads) tiles.push_back({height, columns, loads, warps});
    GT_THIN_TILES(GT_LIST)
#undef GT_LIST
  }
  std::stable_sort(tiles.begin(), tiles.end(), [&](const Thin& one, const Thin& other) {
    return std::max<Index>(one.columns, widest) < std::max<Index>(other.columns, widest);
  });
  std::vector<std::string> names;
  for (const Thin& each : tiles) {
    if (each.rows == round_up(rows, 8)) names.push_back(name_of(each));
  }
  return names;
}

}  // namespace gt::cuda

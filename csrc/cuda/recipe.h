// What a candidate's name says: the steps around the multiply, each ending in "+", and then who
// multiplies. `pad+split16+Gemm_Cublaslt_id_6_…` pads, splits k, and runs that config.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "cuda/config.h"
#include "gemm.h"

namespace gt::cuda {

enum class Padding : std::uint8_t {
  none,
  strides,  // `align`: misaligned operands are copied to aligned lines
  sizes     // `pad`: and odd line lengths are rounded up, with zeros, as some kernels need
};

enum class Axis : std::uint8_t { matrices, rows, columns };

// From the outermost in.
struct Steps {
  bool fold = false;  // a batch with a shared operand becomes one multiply
  Axis axis = Axis::rows;
  Index panel = 0;  // if set, the output is made this much at a time, to keep temporaries small
  Padding padding = Padding::none;
  bool transpose = false;  // d' = b' @ a'
  Index parts = 1;         // that k is split into
};

// Our own multiply, for few rows: see device/thin.h.
struct Thin {
  int rows;
  int columns;
  int loads;
  int warps;
};

struct Recipe {
  Steps steps;
  std::variant<Config, Thin> multiply;

  // Our own `split` step does not count: its parts are the same plain multiplies at every k.
  [[nodiscard]] bool lets_cublaslt_split_k() const {
    const auto* config = std::get_if<Config>(&multiply);
    return config != nullptr && splits_k(*config);
  }
};

std::string name_of(const Steps& steps);
std::string name_of(const Thin& thin);
std::optional<Steps> steps_named(const std::string& name);
std::optional<Recipe> recipe_named(const std::string& name);

}  // namespace gt::cuda

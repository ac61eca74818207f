// One attention call, as every part of the native code sees it:
// out = softmax(scale * query @ key' + mask) @ value, or the gradients of that. Strides count
// elements.
#pragma once

#include <cstdint>

#include "common/problem.h"

namespace gt {

// A tensor of [batch, heads, rows, columns], whose rows are contiguous.
struct Heads {
  void* data = nullptr;
  Index batch = 0;
  Index head = 0;
  Index row = 0;

  [[nodiscard]] Index offset(Index b, Index h, Index i) const {
    return b * batch + h * head + i * row;
  }
};

// What a mask varies along, within one head. With `queries` each of its rows is a single value.
enum class Masking : std::uint8_t { none, keys, queries, full };

constexpr Index kMostHeads = 4096;
constexpr Index kLargestHead = 4096;
constexpr Index kMostTokens = Index{1} << 24;

struct Attention : ProblemOf<Op::attention> {
  Index batch = 1;
  Index queries = 0;
  Index keys = 0;
  Index head_size = 0;
  Index heads = 1;
  Index kv_heads = 1;   // each serves a group of neighbouring heads
  bool causal = false;  // query i sees keys 0 to i
  bool backward = false;
  Masking masking = Masking::none;
  DType mask_dtype = DType::float32;
  double scale = 1;
  Heads query{}, key{}, value{}, mask{};
  Heads out{}, logsumexp{};  // inputs of a backward call. A row of the second is one float32.
  Heads grad_out{}, grad_query{}, grad_key{}, grad_value{};

  enum Axis : std::uint8_t { kBatch, kQueries, kKeys, kHeadSize };
  [[nodiscard]] Axes axes() const { return {batch, queries, keys, head_size}; }

  [[nodiscard]] Index group_size() const { return heads / kv_heads; }

  [[nodiscard]] Index mask_columns() const {
    if (masking == Masking::none) return 0;
    return masking == Masking::queries ? 1 : keys;
  }

  // Of the pairs that `causal` leaves: two products of each going forward, and five going back.
  [[nodiscard]] double flops() const {
    const auto seen = static_cast<double>(queries < keys ? queries : keys);
    const auto pairs = causal ? seen * (static_cast<double>(queries) - (seen - 1) / 2)
                              : static_cast<double>(queries * keys);
    return (backward ? 10 : 4) * static_cast<double>(batch * heads * head_size) * pairs;
  }
};

}  // namespace gt

// One attention call, as every part of the native code sees it:
// out = softmax(scale * query @ key' + mask) @ value, or the gradients of that.
//
// Of its sizes, m is the queries, n the keys and k the head size. Strides count elements.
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

struct Attention : Problem {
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

  [[nodiscard]] Index group_size() const { return heads / kv_heads; }

  [[nodiscard]] Index mask_columns() const {
    if (masking == Masking::none) return 0;
    return masking == Masking::queries ? 1 : n;
  }

  // Of the pairs that `causal` leaves: two products of each going forward, and five going back.
  [[nodiscard]] double flops() const {
    const auto seen = static_cast<double>(m < n ? m : n);
    const auto pairs =
        causal ? seen * (static_cast<double>(m) - (seen - 1) / 2) : static_cast<double>(m * n);
    return (backward ? 10 : 4) * static_cast<double>(batch * heads * k) * pairs;
  }
};

// For a problem whose `op` is Op::attention.
inline const Attention& as_attention(const Problem& problem) {
  return static_cast<const Attention&>(problem);
}
inline Attention& as_attention(Problem& problem) { return static_cast<Attention&>(problem); }

}  // namespace gt

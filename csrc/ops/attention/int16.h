// The two products of the forward pass in 16-bit integers, for precision="high". Keys and values
// are the tiles, and queries and weights the panels.
#pragma once

#include "ops/attention/block.h"

namespace gt::attention {

class Int16Products {
 public:
  // It takes no memory unless the layout has a kernel for it.
  Int16Products(const Layout& layout, Arena& arena);

  // Each is false if a row cannot be scaled. The queries are transposed, and scaled already.
  [[nodiscard]] bool pack_queries(const Panel& panel, Floats queries) const;
  [[nodiscard]] bool pack_keys(RowBlock& block, Range keys);

  // Both are for the first `count` of those keys. The scores become the weights in between.
  Floats scores_of(const Panel& panel, Index count, Prefetcher& ahead) const;
  void add_values(const Panel& panel, Index count, const float* keep, Floats sums,
                  Prefetcher& ahead);

 private:
  [[nodiscard]] char* queries_of(const Panel& panel) const;
  void multiply(int16::Product product, Index vectors, Prefetcher& ahead) const;

  const Layout& layout_;
  const int16::Kernel* kernel_;
  char *queries_ = nullptr, *weights_ = nullptr;
  int16::Tiles keys_{};
  int16::Values values_{};
  Index groups_of_offsets_ = 0;  // that the values' tiles have now
  float *widened_ = nullptr, *scores_ = nullptr, *room_ = nullptr;
};

}  // namespace gt::attention

#include "ops/attention/int16.h"

#include "ops/gemm/int16/packed.h"

namespace gt::attention {

Int16Products::Int16Products(const Layout& layout, Arena& arena)
    : layout_(layout), kernel_(layout.in_int16) {
  if (kernel_ == nullptr) return;
  const int16::Kernel& kernel = *kernel_;
  const Index head_size = layout.call.head_size;
  const Index keys = round_up(layout.block_keys, 2 * layout.lanes);
  const auto tiles = [&](Index rows, Index depth) {
    const Index bytes = int16::tile_bytes(kernel, depth);
    return int16::Tiles{arena.take<char>(ceil_div(rows, kernel.rows) * bytes), bytes,
                        int16::groups_in(kernel, depth)};
  };
  queries_ = arena.take<char>(ceil_div(layout.block_rows, layout.lanes) *
                              int16::panel_bytes(kernel, head_size));
  weights_ = arena.take<char>(int16::panel_bytes(kernel, keys));
  keys_ = tiles(keys, head_size);
  values_ = {tiles(head_size, keys), arena.take<float>(keys),
             arena.take<std::uint32_t>(int16::groups_in(kernel, keys) * layout.padded)};
  widened_ = arena.take<float>(keys * layout.padded);
  scores_ = arena.take<float>(round_up(keys, kernel.rows) * kernel.cols);
  room_ = arena.take<float>(int16::room_for(kernel, head_size));
}

char* Int16Products::queries_of(const Panel& panel) const {
  return queries_ +
         panel.rows.first / layout_.lanes * int16::panel_bytes(*kernel_, layout_.call.head_size);
}

bool Int16Products::pack_queries(const Panel& panel, Floats queries) const {
  return kernel_->typed[0].pack_b({queries.data, queries.stride, 1}, layout_.call.head_size,
                                  panel.vectors * layout_.lanes, queries_of(panel), room_);
}

bool Int16Products::pack_keys(RowBlock& block, Range keys) {
  const Attention& call = layout_.call;
  const Floats widened{widened_, layout_.padded};
  layout_.on(call.dtype).load(block.keys_in(call.value, keys), 1, false, widened);
  values_.tiles.groups = int16::groups_in(*kernel_, keys.count);
  groups_of_offsets_ = 0;
  return kernel_->pack_values(widened, keys.count, call.head_size, values_) &&
         kernel_->typed[static_cast<int>(call.dtype)].pack_a(
             {block.key_in(call.key, keys.first), call.key.row, 1}, keys.count, call.head_size,
             false, keys_, room_);
}

void Int16Products::multiply(int16::Product product, Index vectors, Prefetcher& ahead) const {
  product.prefetcher = ahead;
  kernel_->typed[0].multiply(product, vectors);
  ahead.line = product.prefetcher.line;
}

Floats Int16Products::scores_of(const Panel& panel, Index count, Prefetcher& ahead) const {
  multiply({keys_, ceil_div(count, kernel_->rows), queries_of(panel), keys_.groups, scores_,
            kernel_->cols, true},
           panel.vectors, ahead);
  return {scores_, kernel_->cols};
}

void Int16Products::add_values(const Panel& panel, Index count, const float* keep, Floats sums,
                               Prefetcher& ahead) {
  const Index head_size = layout_.call.head_size;
  const Index groups = int16::groups_in(*kernel_, count);
  const int16::Tiles& tiles = values_.tiles;
  if (kernel_->is_crossed && std::exchange(groups_of_offsets_, groups) != groups) {
    const std::uint32_t* const offsets = values_.offsets + (groups - 1) * layout_.padded;
    char* tile = tiles.first;
    for (Index row = 0; row < head_size; row += kernel_->rows, tile += tiles.bytes) {
      std::copy_n(offsets + row, std::min<Index>(kernel_->rows, head_size - row),
                  reinterpret_cast<int16::TileHead*>(tile)->offsets);
    }
  }
  kernel_->pack_weights({scores_, kernel_->cols}, count, panel.vectors, values_.sizes, weights_);
  kernel_->shrink(sums, head_size, panel.vectors, keep);
  // The rows that fill the last tile up add zeros to what comes after these sums.
  multiply(
      {tiles, ceil_div(head_size, kernel_->rows), weights_, groups, sums.data, sums.stride, false},
      panel.vectors, ahead);
}

}  // namespace gt::attention

#include "ops/gemm/int16/part.h"

#include "ops/gemm/blocks.h"

namespace gt::int16 {
namespace {

constexpr gt::Plan kInFloat32{Method::packed, kCommonWidth, 128, 512, 256, 48};
// A larger block would push the packed ones out of the cache before its turn came.
constexpr Index kMostLines = 3072;
constexpr Index kFastestPace = 8;

Block block_of(const View& view) { return {view.data, view.row, view.col}; }

}  // namespace

Multiplier::Multiplier(const Isa& isa, const Kernel& kernel, const Gemm& largest, bool packs_a,
                       bool packs_b, Arena& arena)
    : kernel_(kernel),
      steps_(kernel.typed[static_cast<int>(largest.dtype)]),
      ordinary_(nearest_kernel(isa, largest, kInFloat32)),
      depth_(block_depth(largest.k)),
      blocks_(ceil_div(largest.k, depth_)),
      tile_bytes_(tile_bytes(kernel, depth_)),
      panel_bytes_(panel_bytes(kernel, depth_)),
      streams_b_(packs_b) {
  const Index tiles = ceil_div(largest.m, kernel.rows);
  const Index panels = ceil_div(largest.n, kernel.cols);
  own_a_ = arena.take<char>(packs_a ? tiles * tile_bytes_ : 0);
  own_b_ = arena.take<char>(packs_b ? panels * panel_bytes_ : 0);
  sums_ = arena.take<float>(tiles * kernel.rows * kernel.cols * (blocks_ > 1 ? panels : 1));
  room_ = arena.take<float>(room_for(kernel, depth_));
  exact_rows_ = arena.take<float>(depth_ * kernel.cols);
  has_exact_row_ = arena.take<bool>(depth_);
  lines_ = arena.take<Index>(kMostLines + kFastestPace);
  for_float32_ = arena.take<char>(scratch_bytes(ordinary_, kInFloat32, largest));
  if (lines_ != nullptr && (packs_a || packs_b)) list_lines(largest);
}

// Of one block of the operand that comes from memory, in a few interleaved streams.
void Multiplier::list_lines(const Gemm& largest) {
  constexpr Index kStreams = 4;
  const View view = streams_b_ ? largest.b : largest.a.transposed();
  const Index across = streams_b_ ? largest.n : largest.m;
  const Index depth = std::min(depth_, largest.k);
  const Index size = size_of(largest.dtype);
  const bool by_rows = view.col == 1;
  if (!by_rows && view.row != 1) return;
  const Index stride = (by_rows ? view.row : view.col) * size;
  const bool straddles = (stride | reinterpret_cast<std::intptr_t>(view.data)) % kCacheLine != 0;
  const Index length =
      ceil_div((by_rows ? across : depth) * size, kCacheLine) + (straddles ? 1 : 0);
  line_count_ = std::min(by_rows ? depth : across, kMostLines / length) * length;
  for (Index line = 0, place = 0, stream = 0; line < line_count_;) {
    const Index start = line / length * stride;
    for (Index at = 0; at < length; ++at, ++line) {
      lines_[place] = start + at * kCacheLine;
      place += kStreams;
      if (place >= line_count_) place = ++stream;
    }
  }
  std::fill_n(lines_ + line_count_, kFastestPace, 0);
}

Prefetcher Multiplier::prefetcher(const Gemm& part, Index block, const Gemm* next) const {
  const bool is_last = block + 1 == blocks_;
  if (line_count_ == 0 || (is_last && next == nullptr)) return {};
  const Gemm& of = is_last ? *next : part;
  const View view = streams_b_ ? of.b : of.a.transposed();
  const Index turns = ceil_div(part.m, kernel_.rows) * ceil_div(part.n, kernel_.cols) *
                      groups_in(kernel_, depth_of(part, block));
  const void* const start = view.from(part.dtype, 0, is_last ? 0 : (block + 1) * depth_, 0).data;
  return {reinterpret_cast<std::uintptr_t>(start), lines_, lines_ + line_count_,
          std::min(ceil_div(line_count_, turns), kFastestPace)};
}

bool Multiplier::pack_a(const Gemm& part, Index block, char* to) const {
  const Index depth = depth_of(part, block);
  return steps_.pack_a(block_of(part.a.from(part.dtype, 0, 0, block * depth_)), part.m, depth, true,
                       tiles_at(to, depth), room_);
}

bool Multiplier::pack_b(const Gemm& part, Index block, char* to) const {
  for (Index j = 0; j < part.n; j += kernel_.cols, to += panel_bytes_) {
    if (!steps_.pack_b(block_of(part.b.from(part.dtype, 0, block * depth_, j)),
                       depth_of(part, block), std::min<Index>(kernel_.cols, part.n - j), to, room_))
      return false;
  }
  return true;
}

void Multiplier::run(const Gemm& part, const Packed& a, const Packed& b, const Gemm* next) {
  for (Index block = 0; block < blocks_; ++block) {
    if ((a.first == nullptr && !pack_a(part, block, own_a_)) ||
        (b.first == nullptr && !pack_b(part, block, own_b_))) {
      return run_in_float32(part);
    }
    multiply_block(part, block, a.first != nullptr ? a.first + block * a.block_bytes : own_a_,
                   b.first != nullptr ? b.first + block * b.block_bytes : own_b_,
                   prefetcher(part, block, next));
  }
}

void Multiplier::run_in_float32(const Gemm& part) const {
  multiply_blocks(ordinary_, kInFloat32, part, false, for_float32_);
}

void Multiplier::multiply_block(const Gemm& part, Index block, char* a, const char* b,
                                Prefetcher ahead) const {
  const bool is_last = block + 1 == blocks_;
  const bool fuses = is_last && part.d.col == 1 && (!part.reads_c() || part.c.col == 1);
  const Tiles tiles = tiles_at(a, depth_of(part, block));
  const Index cols = kernel_.cols;
  Product product{tiles, ceil_div(part.m, kernel_.rows), b, tiles.groups, sums_, cols, block == 0};
  product.prefetcher = ahead;
  product.exact_rows = exact_rows_;
  product.has_exact_row = has_exact_row_;
  const auto target_at = [&](Index i, Index j) {
    const Block c = part.reads_c() ? block_of(part.c.from(part.dtype, 0, i, j)) : Block{};
    return Target{block_of(part.d.from(part.dtype, 0, i, j)), c, part.alpha, part.beta, false};
  };
  for (Index j = 0; j < part.n; j += cols, b += panel_bytes_) {
    const Index count = std::min(cols, part.n - j);
    product.b = b;
    product.source = block_of(part.b.from(part.dtype, 0, block * depth_, j));
    product.source_cols = count;
    std::fill_n(has_exact_row_, depth_, false);
    product.fused_tiles = fuses && count % kernel_.lanes == 0 ? part.m / kernel_.rows : 0;
    if (is_last) product.target = target_at(0, j);
    steps_.multiply(product, ceil_div(count, kernel_.lanes));
    if (const Index done = product.fused_tiles * kernel_.rows; is_last && done < part.m)
      ordinary_.finish(target_at(done, j), product.sums + done * cols, cols, part.m - done, count);
    if (blocks_ > 1) product.sums += product.tiles * kernel_.rows * cols;
  }
}

}  // namespace gt::int16

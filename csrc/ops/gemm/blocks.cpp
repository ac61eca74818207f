#include "ops/gemm/blocks.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/scratch.h"
#include "ops/order.h"

namespace gt {
namespace {

// The part of a block that starts at element (i, j). An absent one has no strides, and stays so.
Block from(const Block& block, Index size, Index i, Index j) {
  return {static_cast<char*>(block.data) + (i * block.row + j * block.col) * size, block.row,
          block.col};
}

Block matrix_of(const View& view, Index size, Index batch) {
  if (view.data == nullptr) return {};
  return {static_cast<char*>(view.data) + batch * view.batch * size, view.row, view.col};
}

// The steps of k that one vector holds.
Index vector_depth(const MicroKernel& kernel) { return Index{kernel.lanes} * kernel.steps; }

// Rounding error grows with the length of a running sum. Starting afresh every 192 steps keeps it
// near that of PyTorch's BLAS. In a 16-bit output the last rounding hides it, and integers have
// none.
Index segment_for(const Gemm& gemm) {
  if (gemm.keeps_order()) return segment_of(gemm.dtype, gemm.k);
  return size_of(gemm.dtype) > 2 ? 192 : Index{1} << 30;
}

// What the depth of every block but the last is a multiple of.
Index depth_unit(const MicroKernel& kernel, const Gemm& gemm) {
  return gemm.keeps_order() ? segment_for(gemm) : kernel.run;
}

// Those that read whole panels of b in place, and pack a ragged last one.
bool reads_panels(Method method) {
  return method == Method::stream || method == Method::transposed;
}

// The size, at most `limit`, that cuts `total` into equal multiples of `unit`.
Index even_share(Index total, Index limit, Index unit) {
  if (total <= limit) return limit;
  return std::min(limit, round_up(ceil_div(total, ceil_div(total, limit)), unit));
}

// The plan's block sizes, made to fit one problem, and where each buffer lies in the scratch.
struct Blocking {
  Index mc, nb, nc, kc;
  Index deepest;  // the last block takes in a remainder of less than one vector
  Index sums_stride;
  Index b_at, sums_at, rows_at, lines_at, bytes;  // packed a comes first

  Blocking(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm)
      : mc(round_up(std::min<Index>(plan.mc, gemm.m), kernel.row_unit)),
        nb(round_up(std::min<Index>(plan.nb, gemm.n), kernel.cols)),
        nc(round_up(std::min<Index>(plan.nc, gemm.n), nb)),
        kc(round_up(std::min<Index>(plan.kc, gemm.k), depth_unit(kernel, gemm))),
        deepest(kc + round_up(std::max<Index>(kernel.grain, vector_depth(kernel)), 8)) {
    const Index packed_size = size_of(kernel.packed);
    const Index sum_size = size_of(kernel.accumulator);
    const Index ragged_cols = reads_panels(kernel.method) ? kernel.cols : 0;
    const Index packed_cols = kernel.method == Method::packed ? nb : ragged_cols;
    sums_stride = odd_lines(nc * sum_size) / sum_size;
    b_at = round_up(mc * deepest * packed_size, kCacheLine);
    sums_at = b_at + round_up(deepest * packed_cols * packed_size, kCacheLine);
    rows_at = sums_at + mc * sums_stride * sum_size;
    lines_at = rows_at + mc * Index{sizeof(PackedRow)};
    // Each row or column of a block may straddle two more lines, and the last turn may overrun.
    const Index across = std::max(mc, nb);
    const Index lines =
        2 * (kc * across * size_of(kernel.operand) / kCacheLine + 2 * (kc + across));
    bytes = round_up(lines_at + (plan.prefetch > 0 ? lines : 0) * Index{sizeof(Index)}, kCacheLine);
  }
};

// Others have offsets beside their packed rows, may give way to another kernel, or skip about in k.
bool can_share(const MicroKernel& kernel, const Gemm& gemm) {
  return gemm.batch == 1 && !gemm.is_quantized() && kernel.keeps_order == nullptr &&
         kernel.method != Method::stream;
}

// Tiles of nearly equal height: a last tile of one row would leave the multipliers idle.
struct Tiling {
  Index rows = 0;
  Index tiles = 0;
  Index unit = 1;
  Index low = 0;     // units in a tile
  Index taller = 0;  // tiles that have one more

  Tiling() = default;
  Tiling(Index count, const MicroKernel& kernel)
      : rows(count),
        tiles(ceil_div(count, kernel.rows)),
        unit(kernel.row_unit),
        low(ceil_div(count, unit) / tiles),
        taller(ceil_div(count, unit) % tiles) {}

  [[nodiscard]] Index units(Index tile) const { return low + (tile < taller ? 1 : 0); }
  [[nodiscard]] Index first_row(Index tile) const {
    return (tile * low + std::min(tile, taller)) * unit;
  }
};

class Multiplier {
 public:
  Multiplier(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm, bool partial,
             void* scratch, const Shared& shared)
      : kernel_(kernel),
        gemm_(gemm),
        blocks_(kernel, plan, gemm),
        scratch_(static_cast<char*>(scratch)),
        shared_(shared),
        partial_(partial),
        size_(size_of(kernel.operand)),
        b_size_(gemm.weights == Weights::int4 ? 0 : size_of(gemm.b_dtype())),
        packed_size_(size_of(kernel.packed)),
        sum_size_(size_of(kernel.accumulator)),
        d_size_(partial ? sum_size_ : size_of(gemm.d_dtype())) {
    blocks_.mc = even_share(gemm.m, blocks_.mc, gemm.d.col == 1 ? 1 : kernel.lanes);
    blocks_.nc = even_share(gemm.n, blocks_.nc, blocks_.nb);
    blocks_.kc = even_share(gemm.k, blocks_.kc, depth_unit(kernel, gemm));
    depth_blocks_ = std::max<Index>(gemm.k - vector_depth(kernel), 0) / blocks_.kc + 1;
    ahead_ = b_size_ > 0 && !shared_.b ? plan.prefetch * blocks_.nb : 0;
    if (ahead_ > 0) list_lines();
  }

  void run() {
    if (shared_.a) help_to_pack_a();
    if (shared_.b) help_to_pack_b();
    for (batch_ = 0; batch_ < gemm_.batch; ++batch_) {
      a_ = matrix_of(gemm_.a, size_, batch_);
      b_ = matrix_of(gemm_.b, b_size_, batch_);
      c_ = gemm_.reads_c() ? matrix_of(gemm_.c, size_, batch_) : Block{};
      d_ = matrix_of(gemm_.d, d_size_, batch_);
      own_a_ = own_b_ = -1;
      for (Index i = 0; i < gemm_.m; i += blocks_.mc) {
        for (Index j = 0; j < gemm_.n; j += blocks_.nc) {
          multiply(i, std::min(blocks_.mc, gemm_.m - i), j, std::min(blocks_.nc, gemm_.n - j));
        }
      }
    }
  }

 private:
  [[nodiscard]] Index* lines() const {
    return reinterpret_cast<Index*>(scratch_ + blocks_.lines_at);
  }

  [[nodiscard]] PackedRow* packed_rows() const {
    return reinterpret_cast<PackedRow*>(scratch_ + blocks_.rows_at);
  }

  [[nodiscard]] char* sums_at(Index i, Index j) const {
    return scratch_ + blocks_.sums_at + (i * blocks_.sums_stride + j) * sum_size_;
  }

  [[nodiscard]] Target target_at(Index i, Index j) const {
    return {from(d_, d_size_, i, j), from(c_, size_, i, j), gemm_.alpha, gemm_.beta,
            gemm_.rounds_product()};
  }

  // When all of b is one block's width and a is larger, it is a that streams from memory.
  [[nodiscard]] bool streams_a() const {
    return kernel_.method == Method::packed && gemm_.n <= blocks_.nb && gemm_.m > 2 * blocks_.mc;
  }

  // Lists the cache lines of one block of the operand that streams from memory, in an order that
  // makes a few interleaved streams of them, and sets the pace that gets through them in one block.
  void list_lines() {
    constexpr Index kStreams = 4;
    const View view = streams_a() ? gemm_.a.transposed() : gemm_.b;
    const Index across = streams_a() ? blocks_.mc : blocks_.nb;
    const Index size = streams_a() ? size_ : b_size_;
    const bool by_rows = view.col == 1;
    if (!by_rows && view.row != 1) return;
    Index pieces = by_rows ? blocks_.kc : across;
    Index length = (by_rows ? across : blocks_.kc) * size;
    const Index stride = (by_rows ? view.row : view.col) * size;
    if (stride <= length) {
      length = stride * pieces;
      pieces = 1;
    } else if ((stride | reinterpret_cast<std::intptr_t>(view.data)) % kCacheLine != 0) {
      length += kCacheLine;
    }
    Index* const list = lines();
    const Index count = pieces * ceil_div(length, kCacheLine);
    for (Index piece = 0, place = 0, stream = 0; piece < pieces; ++piece) {
      for (Index at = 0; at < length; at += kCacheLine) {
        list[place] = piece * stride + at;
        place += kStreams;
        if (place >= count) place = ++stream;
      }
    }
    const Index tiles = ceil_div(blocks_.mc, kernel_.rows) * (blocks_.nb / kernel_.cols);
    line_count_ = count;
    pace_ = ceil_div(count, tiles * (blocks_.kc / kernel_.run));
    std::fill_n(list + count, pace_, 0);
  }

  [[nodiscard]] Prefetcher aimed_at(const View& view, Index batch, Index row, Index col) const {
    const Index size = &view == &gemm_.a ? size_ : b_size_;
    return {reinterpret_cast<std::uintptr_t>(view.data) + view.offset(batch, row, col) * size,
            lines(), lines() + line_count_, pace_};
  }

  // Aims at the block that is used `ahead_` columns after the one at (i, p, j).
  [[nodiscard]] Prefetcher prefetcher(Index i, Index p, Index j, Index first_col,
                                      Index cols) const {
    if (streams_a()) {
      p += blocks_.kc;
      return p < gemm_.k ? aimed_at(gemm_.a, batch_, i, p)
                         : aimed_at(gemm_.a, batch_, i + blocks_.mc, 0);
    }
    j += ahead_;
    if (j >= first_col + cols) {
      j -= round_up(cols, blocks_.nb);
      p += blocks_.kc;
    }
    if (p >= gemm_.k) {
      p = 0;
      j += blocks_.nc;
    }
    if (j < gemm_.n) return aimed_at(gemm_.b, batch_, p, j);
    return aimed_at(gemm_.b, batch_ + (i + blocks_.mc >= gemm_.m ? 1 : 0), 0, 0);
  }

  // Gives the rows of some tiles their places in the packed block at `data`. A tile's rows
  // alternate there, so that it reads a as one stream: separate streams cost a Zen 3 up to a third
  // of its speed.
  void lay_out(const Tiling& tiling, char* data, Index first_tile, Index end_tile) const {
    const Index grain = kernel_.grain;
    for (Index tile = first_tile; tile < end_tile; ++tile) {
      const Index first = tiling.first_row(tile);
      const Index height = tiling.units(tile) * tiling.unit;
      char* const start = data + first * blocks_.deepest * packed_size_;
      for (Index i = 0; i < height; ++i)
        packed_rows()[first + i] = {start + i * grain * packed_size_, height * grain, 0};
      // Rows that only fill the last tile up might otherwise hold denormals, which are slow.
      if (first + height > tiling.rows)
        std::memset(start, 0, height * blocks_.deepest * packed_size_);
    }
  }

  [[nodiscard]] Index depth_of(Index block) const {
    return block + 1 == depth_blocks_ ? gemm_.k - block * blocks_.kc : blocks_.kc;
  }

  // A piece of a shared block of a. Columns are packed in squares, which need a vector of rows.
  [[nodiscard]] Index tiles_in_piece() const {
    return gemm_.a.col == 1 ? 1 : ceil_div(2 * Index{kernel_.lanes}, kernel_.rows);
  }

  void help_to_pack_a() const {
    const Index pieces = ceil_div(ceil_div(blocks_.mc, kernel_.rows), tiles_in_piece());
    const Index count = ceil_div(gemm_.m, blocks_.mc) * depth_blocks_ * pieces;
    for (Index piece = shared_.a.claim_piece(); piece < count; piece = shared_.a.claim_piece()) {
      const Index block = piece / pieces;
      const Index i = block / depth_blocks_ * blocks_.mc;
      const Tiling tiling(std::min(blocks_.mc, gemm_.m - i), kernel_);
      const Index first_tile = piece % pieces * tiles_in_piece();
      if (first_tile >= tiling.tiles) continue;
      const Index end_tile = std::min(first_tile + tiles_in_piece(), tiling.tiles);
      lay_out(tiling, shared_.a.data_of(block), first_tile, end_tile);
      const Index row = tiling.first_row(first_tile);
      const Index p = block % depth_blocks_;
      kernel_.pack_a(from(matrix_of(gemm_.a, size_, 0), size_, i + row, p * blocks_.kc),
                     std::min(tiling.first_row(end_tile), tiling.rows) - row, depth_of(p),
                     packed_rows() + row);
      shared_.a.add_piece(block);
    }
  }

  // Each block of b is one piece.
  void help_to_pack_b() const {
    const Index count = ceil_div(gemm_.n, blocks_.nb) * depth_blocks_;
    for (Index block = shared_.b.claim_piece(); block < count; block = shared_.b.claim_piece()) {
      const Index j = block / depth_blocks_ * blocks_.nb;
      const Index p = block % depth_blocks_;
      kernel_.pack_b(from(matrix_of(gemm_.b, b_size_, 0), b_size_, p * blocks_.kc, j), depth_of(p),
                     std::min(blocks_.nb, gemm_.n - j), shared_.b.data_of(block));
      shared_.b.add_piece(block);
    }
  }

  // The shared block with that number, or else this part's own, which may still be there.
  const char* packed_a(const Block& a, Index block, Index depth) {
    const Index pieces = ceil_div(tiling_.tiles, tiles_in_piece());
    if (const char* ready = shared_.a.if_ready(block, pieces)) return ready;
    if (std::exchange(own_a_, block) != block)
      kernel_.pack_a(a, tiling_.rows, depth, packed_rows());
    return scratch_;
  }

  const char* packed_b(const Block& b, Index block, const Strip& strip) {
    if (const char* ready = shared_.b.if_ready(block, 1)) return ready;
    char* const own = scratch_ + blocks_.b_at;
    if (std::exchange(own_b_, block) != block) kernel_.pack_b(b, strip.depth, strip.cols, own);
    return own;
  }

  // Points the strip at the next block of b, packing it if need be. Returns the tiles that read it.
  const Tiles& aim_at_b(Strip& strip, const Block& b, Index cols_left, Index block) {
    strip.cols = std::min(blocks_.nb, cols_left);
    strip.b = b.data;
    if (reads_along_k(kernel_.method)) {
      strip.b_stride = b.col;
      return kernel_.b_in_place;
    }
    if (reads_panels(kernel_.method) && strip.cols >= kernel_.cols) {
      strip.cols = whole_panels(strip.cols);  // a ragged last panel comes next, packed
      strip.b_stride = kernel_.method == Method::stream ? b.row : b.col;
      strip.b_panel = kernel_.cols;
      return kernel_.b_in_place;
    }
    strip.b = packed_b(b, block, strip);
    strip.b_panel =
        kernel_.cols * (kernel_.steps == 1 ? strip.depth : round_up(strip.depth, kernel_.steps));
    return kernel_.b_packed;
  }

  [[nodiscard]] Index whole_panels(Index cols) const {
    return cols == blocks_.nb ? cols : cols - cols % kernel_.cols;
  }

  // The rows and columns from (i, first_col), through the whole depth.
  void multiply(Index i, Index rows, Index first_col, Index cols) {
    if (rows != tiling_.rows) {
      tiling_ = {rows, kernel_};
      lay_out(tiling_, scratch_, 0, tiling_.tiles);
    }
    const bool fuses = kernel_.fuses && !partial_ && !gemm_.rounds_product() && d_.col == 1 &&
                       (!c_.data || c_.col == 1);
    Strip strip;
    strip.prefetcher = {};
    strip.sums_stride = blocks_.sums_stride;
    strip.near = ahead_ == 0;
    strip.segment = segment_for(gemm_) / kernel_.steps;
    // Without the prefetcher, a block of `stream` is not kc neighbouring rows of b, but every
    // `apart`th row, so that each row continues where the previous block's ended and memory sees kc
    // long streams. The rows that are left over make the last block.
    const bool streams = strip.near && kernel_.method == Method::stream && gemm_.k > blocks_.kc &&
                         !gemm_.keeps_order();
    const Index apart = streams ? (gemm_.k - vector_depth(kernel_)) / blocks_.kc : 0;
    for (Index p = 0, block = 0; p < gemm_.k; p += strip.depth, ++block) {
      strip.depth = depth_of(block);
      strip.first = p == 0;
      strip.fused = block + 1 == depth_blocks_ && fuses;
      const Index gap = block < apart ? apart : 1;
      const Index start = block < apart ? block : p;
      const Block a{from(a_, size_, i, start).data, a_.row, a_.col * gap};
      const Block b{from(b_, b_size_, start, first_col).data, b_.row * gap, b_.col};
      const bool in_place = !shared_.a && gap == 1 && reads_a_in_place(kernel_, gemm_, rows);
      strip.a_stride = a.row;
      const char* const first_row =
          in_place ? static_cast<const char*>(a.data)
                   : packed_a(a, i / blocks_.mc * depth_blocks_ + block, strip.depth);
      const Index row_bytes = in_place ? a.row * size_ : blocks_.deepest * packed_size_;
      for (Index j = 0; j < cols; j += strip.cols) {
        if (!strip.near) strip.prefetcher = prefetcher(i, p, first_col + j, first_col, cols);
        Block part = from(b, b_size_, 0, j);
        if (b_size_ == 0) part.data = &(int4_ = gemm_.int4.from(p, first_col + j));
        const Tiles& tiles =
            aim_at_b(strip, part, cols - j, (first_col + j) / blocks_.nb * depth_blocks_ + block);
        const Tile* const by_height = in_place ? tiles.a_in_place : tiles.a_packed;
        for (Index tile = 0, row = 0; tile < tiling_.tiles; ++tile) {
          const Index units = tiling_.units(tile);
          strip.a = first_row + row * row_bytes;
          strip.rows = packed_rows() + row;
          strip.sums = sums_at(row, j);
          if (strip.fused) strip.target = target_at(i + row, first_col + j);
          by_height[units - 1](strip);
          row += units * tiling_.unit;
        }
      }
    }
    if (const Index done = fuses ? whole_panels(cols) : 0; done < cols) {
      const Finish finish = partial_ ? kernel_.finish_partial : kernel_.finish;
      finish(target_at(i, first_col + done), sums_at(0, done), blocks_.sums_stride, rows,
             cols - done);
    }
  }

  const MicroKernel& kernel_;
  const Gemm& gemm_;
  Blocking blocks_;
  Tiling tiling_;
  char* scratch_;
  Shared shared_;
  bool partial_;
  // Of an element, in bytes. The first is a's and c's, and b's is 0 for int4 weights.
  Index size_, b_size_, packed_size_, sum_size_, d_size_;
  Index depth_blocks_;
  Index own_a_ = -1, own_b_ = -1;  // the blocks that this part packed last
  Index ahead_ = 0;                // columns
  Index line_count_ = 0;
  Index pace_ = 0;
  Index batch_ = 0;
  Block a_{}, b_{}, c_{}, d_{};  // the batch's current matrices
  Int4Weights int4_;             // the current block
};

}  // namespace

bool can_read(const MicroKernel& kernel, const Gemm& gemm) {
  if (reads_along_k(kernel.method)) return gemm.b.row == 1 && gemm.k >= vector_depth(kernel);
  if (kernel.method == Method::transposed) return gemm.b.row == 1;
  return kernel.method == Method::packed || gemm.b.col == 1;
}

bool reads_a_in_place(const MicroKernel& kernel, const Gemm& gemm, Index rows) {
  return kernel.b_packed.a_in_place != nullptr && gemm.a.col == 1 && gemm.k % kernel.steps == 0 &&
         (gemm.n <= Index{kMostPanelsInPlace} * kernel.cols || rows == 1);
}

Index scratch_bytes(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm) {
  return Blocking(kernel, plan, gemm).bytes;
}

void multiply_blocks(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm, bool partial,
                     void* scratch, const Shared& shared) {
  Multiplier(kernel, plan, gemm, partial, scratch, shared).run();
}

SharedBlocks::Size size_to_share_a(const MicroKernel& kernel, const Plan& plan, const Gemm& part) {
  if (!can_share(kernel, part) || reads_a_in_place(kernel, part, part.m)) return {};
  const Blocking blocks(kernel, plan, part);
  return {ceil_div(part.m, blocks.mc) * ceil_div(part.k, blocks.kc), blocks.b_at};
}

SharedBlocks::Size size_to_share_b(const MicroKernel& kernel, const Plan& plan, const Gemm& part) {
  if (!can_share(kernel, part) || kernel.method != Method::packed) return {};
  const Blocking blocks(kernel, plan, part);
  return {ceil_div(part.n, blocks.nb) * ceil_div(part.k, blocks.kc), blocks.sums_at - blocks.b_at};
}

}  // namespace gt

#include "cuda/plan.h"

#include <algorithm>
#include <utility>

#include "cuda/device/arguments.h"

namespace gt::cuda {
namespace {

constexpr Index kCacheLineBytes = 128;
constexpr Index kPartUnit = 64;  // of k: a part then starts as aligned as the whole
constexpr Index kMostPanels = 256;

Product whole(const Gemm& gemm, Misaligned misaligned) {
  const auto given = [&](Base base, DType dtype, Index rows, Index cols, View view) {
    view = without_idle_strides(view, rows, cols);
    view.data = nullptr;
    const bool shifted = base <= kD && misaligned[base];
    return Operand{base, dtype, rows, cols, view, 0, shifted ? gemm.gpu.alignment : kFullAlignment};
  };
  Product product{gemm.batch,
                  given(kA, gemm.dtype, gemm.m, gemm.k, gemm.a),
                  given(kB, gemm.gpu.b_dtype, gemm.k, gemm.n, gemm.b),
                  given(kD, gemm.gpu.out_dtype, gemm.m, gemm.n, gemm.d),
                  {},
                  {},
                  {},
                  true};
  if (gemm.has_bias()) {
    product.bias = given(kBiasVector, gemm.bias_dtype(), 1, gemm.n, {nullptr, 0, 0, 1});
  }
  if (gemm.gpu.scaling != Scaling::none) {
    product.a_scale.base = kScalesOfA;
    product.b_scale.base = kScalesOfB;
  }
  return product;
}

// Each stage rewrites the product, hands it to the next, and adds what must follow it.
class Planner {
 public:
  explicit Planner(const Steps& steps) : steps_(steps) {}

  std::optional<Plan> plan(const Product& product) {
    fold(product);
    if (!suits_ || plan_.temporary_bytes > kMostTemporaryBytes) return std::nullopt;
    return std::move(plan_);
  }

 private:
  void fold(Product product) {
    if (!steps_.fold) return cut(product);
    const Index batch = std::exchange(product.batch, 1);
    Operand& a = product.a;
    Operand& b = product.b;
    Operand& d = product.d;
    suits_ &= batch > 1;
    if (b.strides.batch == 0) {
      suits_ &= stack(a, batch) && stack(d, batch);
      return cut(product);
    }
    // With a shared, the outputs come out side by side, and are then copied to their places.
    b = b.transposed();
    suits_ &= a.strides.batch == 0 && product.bias.base == kAbsent && stack(b, batch);
    b = b.transposed();
    const Operand out = std::exchange(d, temporary(d.dtype, 1, d.rows, b.cols));
    Operand apart = d.part(0, 0, 0, out.rows, out.cols);
    apart.strides.batch = out.cols;
    copy({out, apart, batch, true});
    cut(product);
    copy({apart, out, batch, false});
  }

  // Makes one matrix of a batch whose rows follow each other evenly.
  static bool stack(Operand& operand, Index batch) {
    if (operand.rows == 1) operand.strides.row = operand.strides.batch;
    const bool even = operand.strides.batch == operand.rows * operand.strides.row;
    operand.rows *= batch;
    return even && operand.is_by_rows();
  }

  void cut(Product product) {
    rounds_m_ = !product.a.is_by_rows();
    rounds_k_ = product.a.is_by_rows() || !product.b.is_by_rows();
    if (steps_.panel == 0) return pad(product);
    const Axis axis = steps_.axis;
    const Index end =
        std::array{product.batch, product.d.rows, product.d.cols}.at(static_cast<int>(axis));
    if (end > kMostPanels * steps_.panel) return void(suits_ = false);
    // What all panels share is copied once.
    if (axis == Axis::columns || (axis == Axis::matrices && product.a.strides.batch == 0)) {
      align_a(product);
    }
    if (axis == Axis::rows || (axis == Axis::matrices && product.b.strides.batch == 0)) {
      align_b(product);
    }
    plan_.writes_once = end <= steps_.panel;
    const Index shared_bytes = used_bytes_;
    for (Index start = 0; start < end; start += steps_.panel) {
      used_bytes_ = shared_bytes;
      pad(panel(product, start, std::min(steps_.panel, end - start)));
    }
  }

  [[nodiscard]] Product panel(Product of, Index start, Index size) const {
    if (steps_.axis == Axis::matrices) of.batch = size;
    for (Operand* each : {&of.a, &of.b, &of.d, &of.bias}) {
      if (steps_.axis == Axis::matrices) {
        *each = each->part(start, 0, 0, each->rows, each->cols);
      } else if (steps_.axis == Axis::rows && (each == &of.a || each == &of.d)) {
        *each = each->part(0, start, 0, size, each->cols);
      } else if (steps_.axis == Axis::columns && each != &of.a) {
        *each = each->part(0, 0, start, each->rows, size);
      }
    }
    return of;
  }

  [[nodiscard]] Index padded(const Product& product, Index size, bool is_a_line_length) const {
    const bool rounds = is_a_line_length && steps_.padding == Padding::sizes;
    return rounds ? round_up(size, kFullAlignment / size_of(product.a.dtype)) : size;
  }

  void align_a(Product& of) {
    align(of.a, of.batch, padded(of, of.a.rows, rounds_m_), padded(of, of.a.cols, rounds_k_));
  }

  void align_b(Product& of) {
    const Index n = padded(of, of.b.cols, true);
    align(of.b, of.batch, padded(of, of.b.rows, rounds_k_), n);
    // Nobody is told a bias's stride, so only its address and its length matter.
    if (of.bias.cols != n || of.bias.address_alignment() != kFullAlignment) align(of.bias, 1, 1, n);
  }

  // Puts a copy of this size in the operand's place, unless it will do as it is. True if it did.
  bool align(Operand& operand, Index batch, Index rows, Index cols, bool is_output = false) {
    if (steps_.padding == Padding::none || operand.base == kAbsent ||
        (operand.rows == rows && operand.cols == cols && operand.is_aligned(batch))) {
      return false;
    }
    if (operand.strides.batch == 0) batch = 1;
    const bool by_rows = operand.is_by_rows();
    const Operand lines = by_rows ? operand : operand.transposed();
    if (!by_rows) std::swap(rows, cols);
    const Operand aligned = temporary(operand.dtype, batch, rows, cols);
    copy({lines, aligned, batch, is_output});
    operand = by_rows ? aligned : aligned.transposed();
    return true;
  }

  void pad(Product product) {
    align_a(product);
    align_b(product);
    const Operand out = product.d;
    const bool moved = align(product.d, product.batch, product.a.rows, product.b.cols, true);
    multiply(product);
    if (moved) copy({product.d.part(0, 0, 0, out.rows, out.cols), out, product.batch, false});
  }

  // A transposed or split product goes through float32, and the sum then writes the output.
  void multiply(const Product& product) {
    if (!steps_.transpose && steps_.parts == 1) return void(plan_.steps.emplace_back(product));
    Product inner{product.batch,   product.a,       product.b, {}, {},
                  product.a_scale, product.b_scale, false};
    if (steps_.transpose) {
      inner.a = product.b.transposed();
      inner.b = product.a.transposed();
      std::swap(inner.a_scale, inner.b_scale);
    }
    const Index k = inner.a.cols;
    const Index depth = steps_.parts == 1 ? k : round_up(ceil_div(k, steps_.parts), kPartUnit);
    const Index count = ceil_div(k, depth);
    suits_ &= product.d.dtype != DType::float64 && (steps_.parts == 1 || product.batch == 1);
    const Operand parts =
        temporary(DType::float32, product.batch * count, inner.a.rows, inner.b.cols);
    const auto add = [&](Index first, Index together, Index size) {
      Product some = inner;
      some.a = inner.a.part(0, 0, first * depth, inner.a.rows, size);
      some.b = inner.b.part(0, first * depth, 0, size, inner.b.cols);
      some.d = parts.part(first, 0, 0, parts.rows, parts.cols);
      if (together > 1) {
        some.batch = together;
        some.a.strides.batch = depth * inner.a.strides.col;
        some.b.strides.batch = depth * inner.b.strides.row;
      }
      plan_.steps.emplace_back(some);
    };
    if (k >= depth) add(0, k / depth, depth);
    if (k % depth != 0) add(k / depth, 1, k % depth);
    plan_.steps.emplace_back(Sum{product.batch, count,
                                 steps_.transpose ? parts.transposed() : parts, product.d,
                                 product.bias});
  }

  // Long lines start on a cache line, which is faster still.
  Operand temporary(DType dtype, Index batch, Index rows, Index cols) {
    const Index length = cols * size_of(dtype);
    const Index unit = length < 4 * kCacheLineBytes ? kFullAlignment : kCacheLineBytes;
    const Index row = round_up(length, unit) / size_of(dtype);
    const View strides{nullptr, batch > 1 ? rows * row : 0, row, 1};
    const Operand made{kTemporary, dtype, rows, cols, strides, used_bytes_};
    used_bytes_ += round_up(batch * rows * row * size_of(dtype), kTemporaryAlignment);
    plan_.temporary_bytes = std::max(plan_.temporary_bytes, used_bytes_);
    return made;
  }

  // Copies out of the call's own operands share a launch.
  void copy(const Copy& next) {
    auto* last =
        plan_.steps.empty() ? nullptr : std::get_if<std::vector<Copy>>(&plan_.steps.back());
    if (last != nullptr && last->size() < device::kMostCopies &&
        last->back().from.base != kTemporary && next.from.base != kTemporary) {
      last->push_back(next);
    } else {
      plan_.steps.emplace_back(std::vector{next});
    }
  }

  const Steps& steps_;
  Plan plan_;
  Index used_bytes_ = 0;
  bool suits_ = true;
  bool rounds_m_ = false;  // whether these are some operand's line length. n always is.
  bool rounds_k_ = false;
};

}  // namespace

bool Operand::is_aligned(Index batch) const {
  const Index elements = lines().stride | (batch > 1 ? strides.batch : 0);
  return alignment_of(address_alignment() | elements * size_of(dtype)) == kFullAlignment;
}

Operand Operand::transposed() const {
  return {base, dtype, cols, rows, strides.transposed(), offset, base_alignment};
}

Operand Operand::part(Index matrix, Index i, Index j, Index height, Index width) const {
  const Index start = offset + strides.offset(matrix, i, j) * size_of(dtype);
  return {base, dtype, height, width, strides, start, base_alignment};
}

const Product& Plan::first_product() const {
  const auto is_product = [](const Step& step) { return std::holds_alternative<Product>(step); };
  return std::get<Product>(*std::find_if(steps.begin(), steps.end(), is_product));
}

std::optional<Plan> plan_for(const Gemm& gemm, const Steps& steps, Misaligned misaligned) {
  // Scales cannot be cut or padded along with their operands.
  const bool keeps_sizes =
      !steps.fold && steps.panel == 0 && steps.padding == Padding::none && steps.parts == 1;
  if (gemm.gpu.scaling != Scaling::none && !keeps_sizes) return std::nullopt;
  return Planner(steps).plan(whole(gemm, misaligned));
}

}  // namespace gt::cuda

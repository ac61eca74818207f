#include "ops/conv/description.h"

#include "ops/conv/reference.h"

namespace gt {
namespace {

class ConvOperator final : public Operator {
 public:
  [[nodiscard]] const std::type_info& type() const override { return typeid(Conv); }
  [[nodiscard]] std::shared_ptr<Problem> copy(const Problem& problem) const override {
    return std::make_shared<Conv>(as_conv(problem));
  }
  [[nodiscard]] double flops(const Problem& problem) const override {
    return as_conv(problem).flops();
  }

  // The batch, the height and the width are rounded.
  [[nodiscard]] std::optional<Bucket> bucket_of(const Problem& problem, const Mode& mode,
                                                bool /*wide*/) const override {
    const Conv& call = as_conv(problem);
    Bucket bucket{{call.sizes(), 0, Op::conv}, call.sizes()};
    for (int axis = 0; axis < 2; ++axis) {
      if (bucket.low[axis] > 2) widen(bucket, axis);
    }
    Key& key = bucket.key;
    key.rest = mode.threads;
    key.add(64 - __builtin_clzll(2 * call.width - 1), 32);
    for (const Axis& axis : {call.down, call.across}) {
      key.add(axis.kernel - 1, kLargestKernel);
      key.add(axis.stride - 1, kLargestStride);
      key.add(axis.padding, kLargestKernel);
      key.add(axis.dilation - 1, kLargestDilation);
    }
    for (const bool flag : {call.dims == 2, call.has_bias, call.input_last, call.weight_last,
                            mode.onednn, mode.reproducible}) {
      key.add(flag, 2);
    }
    key.add(call.dtype, 4);
    return bucket;
  }

  // A problem does not say its input's strides, and the kernels take any. Its width is no part of
  // its sizes, and so is compared here.
  [[nodiscard]] bool has_strides_of(const Problem& call, const Problem& other) const override {
    return as_conv(call).width == as_conv(other).width;
  }

  [[nodiscard]] double guess_gpu_seconds(const Problem& call) const override {
    return flops(call) / 5e14;
  }

  [[nodiscard]] Index fewest_rows(const Problem& problem) const override {
    return as_conv(problem).down.shortest();
  }

  // The input, the weight, the bias and the output.
  [[nodiscard]] std::vector<Operand> operands_of(Problem& problem) const override {
    Conv& call = as_conv(problem);
    const auto operand = [&](void*& data, Index elements) {
      return Operand{&data, elements * size_of(call.dtype), call.dtype, &data == &call.out.data};
    };
    return {operand(call.input.data,
                    1 + call.input.offset(call.batch - 1, call.k - 1, call.m - 1, call.width - 1)),
            operand(call.weight.data, call.n * call.depth()),
            operand(call.bias, call.has_bias ? call.n : 0),
            operand(call.out.data, call.batch * call.n * call.pixels())};
  }

  [[nodiscard]] std::unique_ptr<Reference> reference_for(const Problem& problem) const override {
    return conv_reference(as_conv(problem));
  }
};

}  // namespace

const Operator& conv_operator() {
  static const auto& description = *new ConvOperator;  // a call may come while the process exits
  return description;
}

void lay_out(Conv& call) {
  call.input = Images::dense(call.k, call.m, call.width, call.input_last);
  call.weight = Images::dense(call.k, call.down.kernel, call.across.kernel, call.weight_last);
  call.out = Images::dense(call.n, call.out_rows(), call.out_cols(),
                           call.dims == 2 && (call.input_last || call.weight_last));
}

}  // namespace gt

#include "ops/conv/description.h"

#include "ops/conv/convolve.h"

namespace gt {
namespace {

class ConvOperator final : public OperatorFor<Conv> {
 public:
  [[nodiscard]] std::optional<Bucket> bucket_of(const Problem& problem, const Mode& mode,
                                                bool /*wide*/) const override {
    const Conv& call = as<Conv>(problem);
    Bucket bucket = exact_bucket(call);
    for (const int axis : {Conv::kBatch, Conv::kHeight, Conv::kWidth}) widen(bucket, axis);
    Key& key = bucket.key;
    key.rest = mode.threads;
    for (const Window& window : {call.down, call.across}) {
      key.add(window.kernel - 1, kLargestKernel);
      key.add(window.stride - 1, kLargestStride);
      key.add(window.padding, kLargestKernel);
      key.add(window.dilation - 1, kLargestDilation);
    }
    for (const bool flag : {call.dims == 2, call.has_bias, call.input_last, call.weight_last,
                            mode.onednn, mode.reproducible, mode.precision_high}) {
      key.add(flag, 2);
    }
    key.add(call.dtype, 4);
    return bucket;
  }

  [[nodiscard]] std::vector<Cut> cuts_of(Problem& problem) const override {
    Conv& call = as<Conv>(problem);
    return {{&call.batch, 1}, {&call.height, 16, call.down.shortest()}, {&call.out_channels, 16}};
  }

  // The input, the weight, the bias and the output.
  [[nodiscard]] std::vector<Operand> operands_of(Problem& problem) const override {
    Conv& call = as<Conv>(problem);
    const auto operand = [&](void*& data, Index elements) {
      return Operand{&data, elements * size_of(call.dtype), call.dtype, &data == &call.out.data};
    };
    return {operand(call.input.data, 1 + call.input.offset(call.batch - 1, call.in_channels - 1,
                                                           call.height - 1, call.width - 1)),
            operand(call.weight.data, call.out_channels * call.depth()),
            operand(call.bias, call.has_bias ? call.out_channels : 0),
            operand(call.out.data, call.batch * call.out_channels * call.pixels())};
  }

  [[nodiscard]] std::unique_ptr<Reference> reference_for(const Problem& problem) const override {
    return conv_reference(as<Conv>(problem));
  }

  void add_backends(const std::vector<Library>& /*libraries*/, BackendList& to) const override {
    to.push_back(conv_backend());
  }

  [[nodiscard]] std::uint64_t signature_of(const Problem& problem) const override {
    const Conv& call = as<Conv>(problem);
    const auto hash = [](const Window& of) {
      return hash_of(of.kernel, of.stride, of.padding, of.dilation);
    };
    return hash_of(call.batch, call.height, call.width, call.out_channels, call.in_channels,
                   hash(call.down), hash(call.across), call.has_bias, call.input_last,
                   call.weight_last, call.dtype);
  }

  void add_spots(const Problem& call, Spots& spots) const override {
    add_conv_spots(as<Conv>(call), spots);
  }

  void run_plain(const Isa& isa, const Problem& problem, int threads,
                 Scratch& scratch) const override {
    const Conv& call = as<Conv>(problem);
    const bool swap = call.out.channel != 1;  // so that the output's rows are contiguous
    const Plan plan{Method::packed, kCommonWidth, 128, 1024, 512, 48, 1, Split::batch, 0, swap};
    conv::convolve(isa, {conv::Plan{}.pixels, plan}, call, threads, scratch);
  }

  [[nodiscard]] std::vector<OrderSample> order_samples() const override {
    OrderSample sample{"convolutions", 0x126034bc8526d94cU};
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16, DType::float64}) {
      for (const bool last : {false, true}) {
        Conv call{{dtype}, 2, 9, 11, 21, 10, 2, {3, 1, 1, 1}, {3, 2, 1, 1}, true, last, last};
        lay_out(call);
        sample.add(call);
      }
    }
    return {sample};
  }
};

}  // namespace

const Operator& conv_operator() {
  static const auto& description = *new ConvOperator;  // a call may come while the process exits
  return description;
}

void lay_out(Conv& call) {
  call.input = Images::dense(call.in_channels, call.height, call.width, call.input_last);
  call.weight =
      Images::dense(call.in_channels, call.down.kernel, call.across.kernel, call.weight_last);
  call.out = Images::dense(call.out_channels, call.out_rows(), call.out_cols(),
                           call.dims == 2 && (call.input_last || call.weight_last));
}

}  // namespace gt

#include "ops/conv/description.h"

#include "ops/conv/pass.h"
#include "ops/conv/planes/convolve.h"
#include "ops/conv/slabs.h"
#include "ops/gemm/int16/multiply.h"

namespace gt {
namespace {

// All that is not an axis. It is too much to count, so calls that differ may share a hash, with a
// chance of 2^-62. Any of our kernels would still compute both.
std::uint64_t hash_of_settings(const Conv& call) {
  const auto hash = [](const Window& of) {
    constexpr Index kValues = 2 * kLargestWindow;
    return ((of.kernel * kValues + of.stride) * kValues + of.padding) * kValues + of.dilation;
  };
  Key flags{};
  for (const Window& window : call.windows()) flags.add(window.output_padding, kLargestWindow);
  for (const bool flag : {call.has_bias, call.input_last, call.weight_last, call.transposed,
                          call.backward, call.wants_input, call.wants_weight}) {
    flags.add(flag, 2);
  }
  flags.add(call.dims, 4);
  flags.add(call.dtype, 4);
  return hash_of(hash(call.through), hash(call.down), hash(call.across), call.groups, flags.rest);
}

Conv laid_out(Conv call, bool last) {
  call.has_bias = true;
  call.input_last = last;
  call.weight_last = last && call.dims > 1;
  lay_out(call);
  return call;
}

OrderSample multiplied_sample() {
  OrderSample sample{"convolutions", 0x126034bc8526d94cU};
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16, DType::float64}) {
    for (const bool last : {false, true})
      sample.add(laid_out({{dtype}, 2, 9, 11, 21, 10, 2, {3, 1, 1, 1}, {3, 2, 1, 1}}, last));
  }
  return sample;
}

// Depthwise, in two blocks of channels, transposed, and with a kernel of more than one chain.
OrderSample sample_on_planes() {
  OrderSample sample{"other convolutions", 0xdd35604a0cd54ce6U};
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    for (const bool last : {false, true}) {
      Conv call{{dtype}, 2, 5, 11, 20, 20, 2, {3, 1, 1, 1}, {3, 2, 1, 1}};
      call.groups = 20;
      sample.add(laid_out(call, last));
      call.groups = 2;
      call.in_channels = 80;
      sample.add(laid_out(call, last));
      call.transposed = true;
      sample.add(laid_out(call, last));
      call = {{dtype}, 1, 8, 9, 3, 2, 3, {7, 1, 0, 1}, {7, 1, 1, 1}};
      call.frames = call.through.kernel = 7;
      sample.add(laid_out(call, last));
    }
  }
  return sample;
}

class ConvOperator final : public OperatorFor<Conv> {
 public:
  [[nodiscard]] std::optional<Bucket> bucket_of(const Problem& problem, const Mode& mode,
                                                bool /*wide*/) const override {
    const Conv& call = as<Conv>(problem);
    Bucket bucket = exact_bucket(call);
    for (const int axis : {Conv::kBatch, Conv::kHeight, Conv::kWidth, Conv::kFrames})
      widen(bucket, axis);
    Key& key = bucket.key;
    key.rest = mode.threads;
    for (const bool flag : {mode.onednn, mode.reproducible, mode.precision_high}) key.add(flag, 2);
    key.rest = static_cast<Index>(hash_of(hash_of_settings(call), key.rest) >> 2U);
    return bucket;
  }

  [[nodiscard]] std::vector<Cut> cuts_of(Problem& problem) const override {
    Conv& call = as<Conv>(problem);
    std::vector<Cut> cuts{{&call.batch, 1},
                          {&call.frames, 1, call.through.shortest(call.transposed)},
                          {&call.height, 16, call.down.shortest(call.transposed)}};
    if (call.groups == 1) cuts.push_back({&call.out_channels, 16});
    return cuts;
  }

  // The input, the weight, the bias and the output, and then the first two's gradients.
  [[nodiscard]] std::vector<Operand> operands_of(Problem& problem) const override {
    Conv& call = as<Conv>(problem);
    const auto operand = [&](void*& data, Index elements, bool is_output) {
      return Operand{&data, elements * size_of(call.dtype), call.dtype, is_output};
    };
    const Index weights = call.filters() * call.depth();
    std::vector operands{
        operand(call.input.data, call.input.extent(call.batch, call.in_channels, call.in_sizes()),
                false),
        operand(call.weight.data, weights, false),
        operand(call.bias, call.has_bias ? call.out_channels : 0, call.backward),
        operand(call.out.data, call.out.extent(call.batch, call.out_channels, call.out_sizes()),
                !call.backward)};
    if (!call.backward) return operands;
    const Index inputs = call.batch * call.in_channels * volume_of(call.in_sizes());
    operands.push_back(operand(call.grad_input.data, call.wants_input ? inputs : 0, true));
    operands.push_back(operand(call.grad_weight.data, call.wants_weight ? weights : 0, true));
    return operands;
  }

  [[nodiscard]] double gain_at_precision_high(const Problem& problem) const override {
    Conv call = as<Conv>(problem);
    call.precision_high = true;
    return call.is_multiply() && !conv::pass_of(call).is_3x3()
               ? int16::expected_gain(best_isa(), call.as_multiply())
               : 0;
  }

  [[nodiscard]] std::unique_ptr<Reference> reference_for(const Problem& problem) const override {
    return conv_reference(as<Conv>(problem));
  }

  void add_backends(const std::vector<Library>& /*libraries*/, BackendList& to) const override {
    for (auto& backend : conv_backends()) to.push_back(std::move(backend));
  }

  [[nodiscard]] std::uint64_t signature_of(const Problem& problem) const override {
    const Conv& call = as<Conv>(problem);
    return hash_of(call.batch, call.frames, call.height, call.width, call.out_channels,
                   call.in_channels, hash_of_settings(call), call.out.channel == 1,
                   call.out.col == 1);
  }

  void add_spots(const Problem& call, Spots& spots) const override {
    add_conv_spots(as<Conv>(call), spots);
  }

  void run_plain(const Isa& isa, const Problem& problem, int threads,
                 Scratch& scratch) const override {
    const Conv& call = as<Conv>(problem);
    if (!call.is_multiply()) {
      return conv::convolve(isa, conv::planes_plans_for(isa, call).front(), call, threads, scratch);
    }
    const bool swap = call.out.channel != 1;  // so that the output's rows are contiguous
    const Plan plan{Method::packed, kCommonWidth, 128, 1024, 512, 48, 1, Split::batch, 0, swap};
    conv::convolve(isa, conv::Plan{conv::Plan{}.pixels, plan}, call, threads, scratch);
  }

  [[nodiscard]] std::vector<OrderSample> order_samples() const override {
    return {multiplied_sample(), sample_on_planes()};
  }
};

}  // namespace

const Operator& conv_operator() {
  static const auto& description = *new ConvOperator;  // a call may come while the process exits
  return description;
}

void lay_out(Conv& call) {
  const bool outputs_last = call.dims > 1 && (call.input_last || call.weight_last);
  call.input = Images::dense(call.in_channels, call.in_sizes(), call.input_last);
  call.weight = Images::dense(call.filter_channels(), call.kernel(), call.weight_last);
  call.out = Images::dense(call.out_channels, call.out_sizes(), outputs_last);
  call.grad_input = Images::dense(call.in_channels, call.in_sizes(), outputs_last);
  call.grad_weight = Images::dense(call.filter_channels(), call.kernel(), outputs_last);
}

}  // namespace gt

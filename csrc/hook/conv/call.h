// Reading a convolution's arguments, and working out how PyTorch lays its outputs out.
#pragma once

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/ConvUtils.h>

#include "hook/tensors.h"
#include "ops/conv/problem.h"

namespace gt {

struct ConvArguments {
  const Tensor& input;
  const Tensor& weight;
  at::IntArrayRef stride, padding, dilation;
  bool transposed;
  at::IntArrayRef output_padding;
  Index groups;
};

// Where a tensor's dimension after the channels is in a Triple. One dimension is the rows.
inline int place_of(int dims, int dimension) { return dimension + (dims == 3 ? 0 : 1); }

inline Triple triple_of(at::IntArrayRef all, Index otherwise) {
  Triple triple{otherwise, otherwise, otherwise};
  const int dims = static_cast<int>(all.size()) - 2;
  for (int dimension = 0; dimension < dims; ++dimension)
    triple[place_of(dims, dimension)] = all[2 + dimension];
  return triple;
}

inline Images images_of(const Tensor& tensor) {
  const auto strides = tensor.strides();
  const Triple steps = triple_of(strides, 1);
  return {address_of(tensor), strides[0], strides[1], steps[1], steps[2], steps[0]};
}

inline at::DimVector dimensions_of(int dims, Index first, Index second, const Triple& rest) {
  at::DimVector all{first, second};
  for (int dimension = 0; dimension < dims; ++dimension)
    all.push_back(rest[place_of(dims, dimension)]);
  return all;
}

// A new tensor without gaps, which `images` then describes.
inline Tensor new_images(const Conv& call, at::ScalarType type, Index count, Index channels,
                         const Triple& sizes, bool channels_last, Images& images) {
  images = Images::dense(channels, sizes, channels_last);
  Tensor made = at::detail::empty_strided_cpu(
      dimensions_of(call.dims, count, channels, sizes),
      dimensions_of(call.dims, images.batch, images.channel, images.steps()), type);
  images.data = made.mutable_data_ptr();
  return made;
}

inline at::MemoryFormat last_format_of(const Tensor& images) {
  return images.dim() == 5 ? at::MemoryFormat::ChannelsLast3d : at::MemoryFormat::ChannelsLast;
}

// False if they are out of our range, or PyTorch would refuse them. One value stands for all axes.
inline bool read_windows(const ConvArguments& given, Conv& call) {
  for (const auto each : {given.stride, given.padding, given.dilation, given.output_padding}) {
    if (each.size() != 1 && std::ssize(each) != call.dims) return false;
  }
  const std::array windows{&call.through, &call.down, &call.across};
  Index span = 1;
  Index strides = 1;
  for (int dimension = 0; dimension < call.dims; ++dimension) {
    const auto own = [&](at::IntArrayRef all) { return all[all.size() == 1 ? 0 : dimension]; };
    const Window window{given.weight.sizes()[2 + dimension], own(given.stride), own(given.padding),
                        own(given.dilation), own(given.output_padding)};
    const Index most_added = call.transposed ? std::max(window.stride, window.dilation) - 1 : 0;
    if (std::min({window.stride, window.dilation, window.padding + 1, window.output_padding + 1}) <
            1 ||
        std::max({window.kernel, window.stride, window.padding, window.dilation}) >
            kLargestWindow ||
        window.output_padding > most_added ||
        given.input.sizes()[2 + dimension] < window.shortest(call.transposed)) {
      return false;
    }
    span *= std::min(window.span(), kLargestSpan + 1);
    strides *= window.stride;
    *windows[place_of(call.dims, dimension)] = window;
  }
  return span <= kLargestSpan && strides <= kLargestStrides;
}

inline bool is_float32_rounded() {
  const auto precision =
      at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::CONV);
  return precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16;
}

// All but the bias and the outputs.
inline std::optional<Bypass> describe(const ConvArguments& given, bool backward, Conv& call) {
  const Tensor& input = given.input;
  const Tensor& weight = given.weight;
  if (input.defined() && !input.is_cpu()) return Bypass::no_fixed_order;
  if (!input.defined() || !weight.defined() || input.dim() != weight.dim() || input.dim() < 3 ||
      input.dim() > 5 || input.numel() == 0 || weight.numel() == 0) {
    return Bypass::shape;
  }
  const auto dtype = dtype_of(input.scalar_type());
  if (!dtype || size_of(*dtype) == 1 || weight.scalar_type() != input.scalar_type())
    return Bypass::dtype;
  if (!is_ordinary(input, at::kCPU) || !is_ordinary(weight, at::kCPU)) return Bypass::layout;
  const Index in_channels = input.sizes()[1];
  const Index filters = weight.sizes()[0];
  const Index groups = given.groups;
  if (groups < 1 || groups > filters || filters % groups != 0) return Bypass::shape;
  const Index others = weight.sizes()[1] * groups;
  const Triple sizes = triple_of(input.sizes(), 1);
  call = {{*dtype},   input.sizes()[0], sizes[1], sizes[2], given.transposed ? others : filters,
          in_channels};
  call.dims = static_cast<int>(input.dim()) - 2;
  call.frames = sizes[0];
  call.groups = groups;
  call.transposed = given.transposed;
  call.backward = backward;
  if (in_channels != (given.transposed ? filters : others) ||
      std::ranges::max(call.axes()) > kLargestImage || !read_windows(given, call)) {
    return Bypass::shape;
  }
  if (*dtype == DType::float64 && !call.is_multiply()) return Bypass::dtype;
  call.input = images_of(input);
  call.input_last = in_channels > 1 && call.input.channel == 1 && volume_of(sizes) > 1;
  call.weight_last = !weight.is_contiguous();
  if (call.weight_last && (call.dims == 1 || !weight.is_contiguous(last_format_of(weight))))
    return Bypass::layout;
  if (!call.input_last && input.strides().back() != 1 && input.sizes().back() != 1)
    return Bypass::layout;
  call.weight = Images::dense(call.filter_channels(), call.kernel(), call.weight_last);
  call.weight.data = address_of(weight);
  if (*dtype == DType::float32 && is_float32_rounded()) return Bypass::setting;
  return std::nullopt;
}

// Whether the channels come last in the outputs that PyTorch's own kernel would make.
struct OutputFormats {
  bool images = false;
  bool weight = false;  // its gradient
};

// Nothing if we cannot tell. Dimensions of size 1 can make an operand look like either format, and
// which one is kept depends on the backend. PyTorch runs one dimension as two, with a height of 1,
// on a contiguous input.
inline std::optional<OutputFormats> formats_of(const ConvArguments& given, const MaybeTensor& bias,
                                               const Conv& call) {
  using Backend = at::native::ConvBackend;
  const bool is_flat = call.dims == 1;
  const Tensor filters = is_flat ? given.weight.unsqueeze(2) : given.weight;
  // A contiguous copy never looks like channels last, and is not worth making.
  const bool is_copied = is_flat && !given.input.is_contiguous();
  const Tensor images = is_copied ? filters : is_flat ? given.input.unsqueeze(2) : given.input;
  const auto last = last_format_of(images);
  const bool filters_look_last = filters.suggest_memory_format() == last;
  if (!filters_look_last && images.suggest_memory_format() != last) return OutputFormats{};
  const auto backend = at::native::select_conv_backend(
      given.input, given.weight, bias, c10::fromIntArrayRefSlow(given.stride),
      c10::fromIntArrayRefSlow(given.padding), c10::fromIntArrayRefSlow(given.dilation),
      given.transposed, c10::fromIntArrayRefSlow(given.output_padding), given.groups, std::nullopt);
  // This one goes backward on another backend, and the last two only go forward.
  if (call.backward && (backend == Backend::NnpackSpatial || backend == Backend::Xnnpack2d ||
                        backend == Backend::Winograd3x3Depthwise)) {
    return std::nullopt;
  }
  if (at::native::_determine_backend_memory_format(images, filters, backend) != last)
    return OutputFormats{};
  if (backend == Backend::Mkldnn || backend == Backend::MkldnnTranspose) return {{true, true}};

  // For a weight that has its channels last and does not look so, PyTorch's plain backward pass may
  // raise an error.
  if (call.wants_weight && call.backward && call.weight_last && !filters_look_last)
    return std::nullopt;

  // The others run each group by itself, and a single pixel of each is joined in either format.
  const Index taps = volume_of(call.kernel());
  const bool has_single_pixels = call.backward
                                     ? (call.wants_input && volume_of(call.in_sizes()) == 1) ||
                                           (call.wants_weight && taps == 1)
                                     : call.pixels() == 1;
  if (call.groups > 1 && has_single_pixels) return std::nullopt;
  const bool keeps_weights =
      backend != Backend::SlowDilated2d && (taps == 1 || call.filter_channels() == 1);
  return {{true, !keeps_weights || filters_look_last}};
}

}  // namespace gt

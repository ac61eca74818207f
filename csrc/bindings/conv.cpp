#include "bindings/bindings.h"
#include "ops/conv/description.h"

namespace gt {

void bind_conv(py::module_& module) {
  py::class_<Window>(module, "Window")
      .def(py::init<Index, Index, Index, Index, Index>(), py::kw_only(), "kernel_size"_a,
           "stride"_a, "padding"_a, "dilation"_a, "output_padding"_a)
      .def_readonly("kernel_size", &Window::kernel)
      .def_readonly("stride", &Window::stride)
      .def_readonly("padding", &Window::padding)
      .def_readonly("dilation", &Window::dilation)
      .def_readonly("output_padding", &Window::output_padding);
  const auto make = [](DType dtype, Index batch, const Triple& sizes, Index out_channels,
                       Index in_channels, int dims, const std::array<Window, 3>& windows, bool bias,
                       bool input_last, bool weight_last, Index groups, bool transposed,
                       bool backward, bool wants_input, bool wants_weight) {
    Conv call{{dtype},    batch,      sizes[1], sizes[2],    out_channels, in_channels, dims,
              windows[1], windows[2], bias,     input_last,  weight_last,  sizes[0],    windows[0],
              groups,     transposed, backward, wants_input, wants_weight};
    lay_out(call);
    return call;
  };
  const py::dict limits("LARGEST_IMAGE"_a = kLargestImage, "LARGEST_WINDOW"_a = kLargestWindow,
                        "LARGEST_SPAN"_a = kLargestSpan, "LARGEST_STRIDES"_a = kLargestStrides);
  problem_class<Conv>(module, "Conv", limits)
      .def(py::init(make), py::kw_only(), "dtype"_a, "batch"_a, "sizes"_a, "out_channels"_a,
           "in_channels"_a, "dims"_a, "windows"_a, "bias"_a, "input_last"_a, "weight_last"_a,
           "groups"_a, "transposed"_a, "backward"_a, "wants_input"_a, "wants_weight"_a)
      .def_readonly("dims", &Conv::dims)
      .def_property_readonly("sizes", &Conv::in_sizes)
      .def_property_readonly("out_sizes", &Conv::out_sizes)
      .def_property_readonly("windows", &Conv::windows)
      .def_readonly("bias", &Conv::has_bias)
      .def_readonly("input_last", &Conv::input_last)
      .def_readonly("weight_last", &Conv::weight_last)
      .def_readonly("groups", &Conv::groups)
      .def_readonly("transposed", &Conv::transposed)
      .def_readonly("backward", &Conv::backward)
      .def_readonly("wants_input", &Conv::wants_input)
      .def_readonly("wants_weight", &Conv::wants_weight);
}

}  // namespace gt

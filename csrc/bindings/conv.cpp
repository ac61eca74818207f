#include "bindings/bindings.h"
#include "ops/conv/description.h"

namespace gt {

void bind_conv(py::module_& module) {
  py::class_<Window>(module, "Window")
      .def(py::init<Index, Index, Index, Index>(), py::kw_only(), "kernel_size"_a, "stride"_a,
           "padding"_a, "dilation"_a)
      .def_readonly("kernel_size", &Window::kernel)
      .def_readonly("stride", &Window::stride)
      .def_readonly("padding", &Window::padding)
      .def_readonly("dilation", &Window::dilation);
  const auto make = [](DType dtype, Index batch, Index height, Index width, Index out_channels,
                       Index in_channels, int dims, Window down, Window across, bool bias,
                       bool input_last, bool weight_last) {
    Conv call{{dtype}, batch, height, width, out_channels, in_channels, dims, down, across, bias};
    call.input_last = input_last;
    call.weight_last = weight_last;
    lay_out(call);
    return call;
  };
  const py::dict limits("LARGEST_IMAGE"_a = kLargestImage, "LARGEST_KERNEL"_a = kLargestKernel,
                        "LARGEST_STRIDE"_a = kLargestStride,
                        "LARGEST_DILATION"_a = kLargestDilation);
  problem_class<Conv>(module, "Conv", limits)
      .def(py::init(make), py::kw_only(), "dtype"_a, "batch"_a, "height"_a, "width"_a,
           "out_channels"_a, "in_channels"_a, "dims"_a, "down"_a, "across"_a, "bias"_a,
           "input_last"_a, "weight_last"_a)
      .def_readonly("dims", &Conv::dims)
      .def_readonly("down", &Conv::down)
      .def_readonly("across", &Conv::across)
      .def_readonly("bias", &Conv::has_bias)
      .def_readonly("input_last", &Conv::input_last)
      .def_readonly("weight_last", &Conv::weight_last);
}

}  // namespace gt

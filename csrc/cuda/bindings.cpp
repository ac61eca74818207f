#include "cuda/bindings.h"

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "cuda/explore.h"
#include "cuda/kernel.h"
#include "cuda/library.h"
#include "cuda/ways.h"
#include "version.h"

namespace py = pybind11;

namespace gt::cuda {
namespace {

using Addresses = std::array<std::uintptr_t, 6>;
using NoGil = py::call_guard<py::gil_scoped_release>;

void* pointer(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Pointers pointers(const Addresses& of) {
  return {pointer(of[0]), pointer(of[1]), pointer(of[2]),
          pointer(of[3]), pointer(of[4]), pointer(of[5])};
}

template <class Value>
Value known(const std::optional<Value>& value, const std::string& name) {
  if (!value) throw Refusal("there is no kernel named " + name);
  return *value;
}

}  // namespace

void bind(py::module_& module) {
  module.attr("GPU_KERNELS_VERSION") = GT_GPU_KERNELS_VERSION;
  module.attr("EVERY_REDUCTION") = kEveryReduction;
  module.attr("REDUCE_IN_COMPUTE_TYPE") = kReduceInComputeType;
  py::register_exception<Refusal>(module, "Refusal", PyExc_RuntimeError);
  module.def("load_cublaslt",
             [](const std::string& library) { return load_cublaslt(library).version(); });
  module.def("is_cublaslts",
             [](const std::string& name) { return config_named(name).has_value(); });
  module.def("lets_cublaslt_split_k", [](const std::string& name) {
    const auto recipe = recipe_named(name);
    return recipe && recipe->lets_cublaslt_split_k();
  });
  module.def("ways_for", ways_for);
  module.def("thin_names", thin_names, py::arg("rows"), py::arg("widest") = kWidestThinTile);
  py::enum_<Activation>(module, "Activation")
      .value("none", Activation::none)
      .value("relu", Activation::relu)
      .value("gelu", Activation::gelu);
  py::class_<Options>(module, "Options")
      .def(py::init<int, std::size_t, std::uint32_t, bool, Activation>());
  py::class_<Code, std::shared_ptr<Code>>(module, "Code").def(py::init<std::string, int>());
  py::class_<Matmul>(module, "Matmul")
      .def(py::init([](const Gemm& gemm, const std::string& steps, const Options& options,
                       const Addresses& addresses) {
        return matmul_within(gemm, known(steps_named(steps), steps), options, pointers(addresses));
      }))
      .def("heuristic",
           [](const Matmul& matmul, int count) {
             std::vector<std::string> names;
             for (const Config& config : matmul.heuristic(count)) names.push_back(name_of(config));
             return names;
           })
      .def("explore", explore, NoGil());
  py::class_<Kernel>(module, "GpuKernel")
      .def(py::init([](const Gemm& gemm, const std::string& name, const Options& options,
                       const Addresses& addresses, const Code* code) {
             return std::make_unique<Kernel>(gemm, known(recipe_named(name), name), options,
                                             pointers(addresses), code);
           }),
           py::keep_alive<1, 6>())
      .def_property_readonly("temporary_bytes", &Kernel::temporary_bytes)
      .def_property_readonly("can_accumulate", &Kernel::can_accumulate)
      .def(
          "launch",
          [](Kernel& kernel, const Addresses& addresses, double alpha, double beta,
             std::uintptr_t temporary, std::uintptr_t stream) {
            kernel.launch(pointers(addresses), alpha, beta, pointer(temporary),
                          static_cast<Stream>(pointer(stream)));
          },
          NoGil());
}

}  // namespace gt::cuda

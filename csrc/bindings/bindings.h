// The Python face of the native code. The GIL is released whenever a kernel may run.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "ops/operators.h"

// Python is handed each problem as its operator's own type.
template <>
struct pybind11::polymorphic_type_hook<gt::Problem> {
  static const void* get(const gt::Problem* problem, const std::type_info*& type) {
    type = problem != nullptr ? &gt::operator_of(*problem).type() : nullptr;
    return problem;
  }
};

namespace gt {

namespace py = pybind11;
using namespace py::literals;
using NoGil = py::call_guard<py::gil_scoped_release>;

// The class of an operator's own problem. Its `limits` are those that Python must share.
template <class Own>
auto problem_class(py::module_& module, const char* name, const py::dict& limits) {
  py::class_<Own, Problem, std::shared_ptr<Own>> made(module, name);
  made.attr("limits") = limits;
  return made;
}

void bind_gemm(py::module_& module);
void bind_attention(py::module_& module);
void bind_conv(py::module_& module);
void bind_tuner(py::module_& module);
void bind_routing(py::module_& module);
namespace cuda {
void bind(py::module_& module);
}

}  // namespace gt

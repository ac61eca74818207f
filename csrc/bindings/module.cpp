#include "bindings/bindings.h"

namespace gt {
namespace {

std::vector<Index> of_operands(Problem& problem, Index (*read)(const Operand&)) {
  std::vector<Index> values;
  for (const Operand& operand : operator_of(problem).operands_of(problem)) {
    values.push_back(read(operand));
  }
  return values;
}

void bind_problems(py::module_& module) {
  py::enum_<DType>(module, "DType")
      .value("float32", DType::float32)
      .value("bfloat16", DType::bfloat16)
      .value("float16", DType::float16)
      .value("float64", DType::float64)
      .value("float8_e4m3fn", DType::float8_e4m3fn)
      .value("float8_e5m2", DType::float8_e5m2)
      .value("int8", DType::int8)
      .value("uint8", DType::uint8);
  py::class_<Problem, std::shared_ptr<Problem>>(module, "Problem")
      .def_readonly("dtype", &Problem::dtype)
      .def_readwrite("reproducible", &Problem::reproducible)
      .def_readwrite("precision_high", &Problem::precision_high)
      .def_property_readonly("axes", [](const Problem& p) { return operator_of(p).axes_of(p); })
      .def_property_readonly("flops", [](const Problem& p) { return operator_of(p).flops(p); })
      .def_property_readonly("addresses",
                             [](Problem& problem) {
                               return of_operands(problem, [](const Operand& operand) {
                                 return reinterpret_cast<std::intptr_t>(*operand.address);
                               });
                             })
      .def_property_readonly("are_outputs",
                             [](Problem& problem) {
                               return of_operands(problem, [](const Operand& operand) {
                                 return Index{operand.is_output ? 1 : 0};
                               });
                             })
      .def_property_readonly("extents", [](Problem& problem) {
        return of_operands(problem, [](const Operand& operand) { return operand.bytes; });
      });
}

}  // namespace
}  // namespace gt

PYBIND11_MODULE(_native, module, pybind11::mod_gil_not_used()) {
  gt::bind_problems(module);
  gt::bind_gemm(module);
  gt::bind_attention(module);
  gt::bind_conv(module);
  gt::bind_tuner(module);
  gt::cuda::bind(module);
  gt::bind_routing(module);
}

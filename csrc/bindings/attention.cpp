#include <cmath>

#include "bindings/bindings.h"
#include "ops/attention/description.h"

namespace gt {

void bind_attention(py::module_& module) {
  py::enum_<Masking>(module, "Masking")
      .value("none", Masking::none)
      .value("keys", Masking::keys)
      .value("queries", Masking::queries)
      .value("full", Masking::full);
  const auto make = [](DType dtype, Index batch, Index queries, Index keys, Index head_size,
                       Index heads, Index kv_heads, bool causal, bool backward, Masking masking) {
    Attention call{{dtype}, batch, queries, keys, head_size, heads, kv_heads, causal, backward};
    call.masking = masking;
    call.mask_dtype = dtype;
    call.scale = 1 / std::sqrt(static_cast<double>(head_size));
    lay_out(call, queries > 1);  // as a model's projections leave them, or as a cache does
    return call;
  };
  const py::dict limits("MOST_HEADS"_a = kMostHeads, "LARGEST_HEAD"_a = kLargestHead,
                        "MOST_TOKENS"_a = kMostTokens);
  problem_class<Attention>(module, "Attention", limits)
      .def(py::init(make), py::kw_only(), "dtype"_a, "batch"_a, "queries"_a, "keys"_a,
           "head_size"_a, "heads"_a, "kv_heads"_a, "causal"_a, "backward"_a, "masking"_a)
      .def_readonly("heads", &Attention::heads)
      .def_readonly("kv_heads", &Attention::kv_heads)
      .def_readonly("causal", &Attention::causal)
      .def_readonly("backward", &Attention::backward)
      .def_readonly("masking", &Attention::masking)
      .def_property_readonly("strides", [](const Attention& c) {
        std::vector<std::array<Index, 3>> all;
        for (const Heads& of : {c.query, c.key, c.value, c.mask, c.out, c.logsumexp, c.grad_out}) {
          all.push_back({of.batch, of.head, of.row});
        }
        return all;
      });
}

}  // namespace gt

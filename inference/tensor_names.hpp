// Private: the names that other programs give a network's tensors.
#pragma once

#include <spool/core/tensor.hpp>

namespace spool::detail {

inline bool holds_floats(const Tensor& tensor) { return is_float(tensor.dtype()) || tensor.dtype() == DType::float64; }

/// Replaces the first `from` in each name that begins with `within`. With no `to`, such a tensor is dropped.
struct Renaming {
  const char *from, *to, *within = "";
};
using Renamings = std::vector<Renaming>;

/// Applies the rules in order. Then it joins the projections "q", "k" and "v" of each "self_attention" and
/// "cross_attention", as nn::TransformerLayer has them.
void rename_tensors(NamedTensors& tensors, const Renamings& rules);

/// Gives the tensors the names in `expected`, where another program's habits explain the difference. `head` is the last
/// layer's name. Returns a line for each thing that it did.
std::vector<std::string> adapt_names(NamedTensors& tensors, const NamedTensors& expected, const std::string& head);

}  // namespace spool::detail

// Looking into a computation: the tape as a table or a graph, and the search for a NaN.
#pragma once

#include <spool/autograd/tape.hpp>

namespace spool {

/// A row for each op: its number, layer, name and attributes, inputs and outputs. An input is #N if op N made it. A *
/// marks the tensors that are kept for backward.
std::string to_string(const Tape& tape);

/// The same in Graphviz's language, for `dot -Tsvg`. Edges whose tensors are kept are bold.
std::string to_graphviz(const Tape& tape);

/// While it lives, the first of this thread's ops or backward rules to give a NaN throws an Error with its name, layer
/// and shapes. Each op takes a few more passes over its result, and waits for a GPU.
class NanCheck {
 public:
  [[nodiscard]] NanCheck();
  ~NanCheck();
  NanCheck(const NanCheck&) = delete;
  NanCheck& operator=(const NanCheck&) = delete;
};

namespace detail {
void check_for_nan(std::string_view op, const Tensors& inputs, const Tensors& outputs);
void check_for_nan(std::string_view op, const Tensor& gradient, size_t input);
}  // namespace detail

}  // namespace spool

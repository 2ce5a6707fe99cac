// Private: an ONNX file as the weights file of a classifier.
#pragma once

#include <spool/core/io/file.hpp>
#include <spool/core/io/safetensors.hpp>

namespace spool::onnx {

/// The network's `state`, which holds its graph, and a description of the model. `output` chooses among several.
TensorFile read_classifier(const detail::InputFile& file, const std::string& output);

}  // namespace spool::onnx

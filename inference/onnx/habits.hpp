// Private: what a published classifier's graph says of itself, in its metadata and in its first and last nodes.
#pragma once

#include <spool/inference/model_file.hpp>
#include <spool/inference/onnx/graph.hpp>

namespace spool::onnx {

/// Of several outputs, keeps the one that is `wanted`, or else the only one that is named like the classes' scores, or
/// a backbone's tokens.
void choose_output(Graph& graph, const std::string& wanted);

/// Takes a final softmax or sigmoid out of the graph, since the loss and the Classifier apply their own. Returns which
/// of the two it was, or "".
std::string drop_last_activation(Graph& graph);

/// The node of the last layer, if the output comes from it with no norm or residual connection between. Else the graph
/// is a backbone.
std::optional<size_t> find_head(const Graph& graph);

/// If the graph scales its input itself or its metadata says how, this sets the mean and the deviation and returns
/// true.
bool follow_preprocessing(const Graph& graph, data::Preprocessing& preprocessing);

/// The names of so many classes in the metadata, or none.
Names class_names(const Graph& graph, size_t count);

/// Whether its batch norms were folded away before they had seen any data. Such a network cannot be trained.
bool is_folded_untrained(const Graph& graph);

}  // namespace spool::onnx

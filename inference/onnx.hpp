// ONNX both ways: any module as a file for other runtimes, and such a file as a module that can be trained.
//
// A graph's images are (N, C, H, W), and a module's are (N, H, W, C). That holds for an input or an output of four
// axes.
#pragma once

#include <spool/inference/model_file.hpp>
#include <spool/nn/models/image_models.hpp>

namespace spool {

struct ExportOptions {
  /// A classifier's classes and preprocessing, for the file's metadata. A regression's graph then gives the number
  /// itself, and that of weights without a last layer gives their features.
  std::optional<ClassifierInfo> info = {};
  /// The graph takes uint8 (N, H, W, 3) pictures of any size, and prepares them as `info` says.
  bool with_preprocessing = false;
  /// Beside the batch, these axes of the inputs may have any size, as a sequence's length does.
  std::vector<int> free_axes = {};
};

using NamedVariables = std::map<std::string, Variable>;

/// Writes what `forward` computes with the network in evaluation mode, for inputs like the examples. They all have the
/// batch as their first axis.
void export_onnx(const std::string& path, nn::Module& network,
                 const std::function<NamedVariables(const NamedVariables&)>& forward, const NamedTensors& examples,
                 const ExportOptions& options = {});

/// Writes what `network(x)` computes in evaluation mode, for inputs like `example` but of any batch size. An op that
/// ONNX has no form for is an Error that names it.
template <std::derived_from<nn::Module> Network>
void export_onnx(const std::string& path, Network& network, const Tensor& example, const ExportOptions& options = {}) {
  const auto forward = [&](const NamedVariables& in) { return NamedVariables{{"output", network(in.at("input"))}}; };
  export_onnx(path, network, forward, {{"input", example}}, options);
}

/// An imported graph. As a layer, it takes its only input and gives its first output.
class OnnxNetwork : public nn::Layer {
 public:
  std::vector<std::string> inputs, outputs;  // their names, in the file's order
  virtual NamedVariables run(const NamedVariables& given) = 0;
};

struct OnnxOptions {
  bool keeps_layout = false;  // tensors of four axes come and go as the graph has them
};

/// The graph of a file, on the current device, with its weights as parameters. Its `state()` holds the graph too. All
/// operators and attributes that spool does not have are listed in the Error.
std::unique_ptr<OnnxNetwork> load_onnx(const std::string& path, const OnnxOptions& options = {});

/// What a file that spool has exported has near its start: the name of its producer.
constexpr const char* onnx_mark = "\x12\x05spool";

/// By its ending, which "#OUTPUT" may follow.
bool names_onnx_file(const std::string& path);

/// The name of the model in a weights file that holds its own graph. A ModelFile gives that for an ONNX file too.
constexpr const char* onnx_model_name = "onnx";

/// The row for such a file, whose networks take its tensors; or nothing for any other file.
std::optional<nn::ImageModel> onnx_model(const ModelFile& file);

}  // namespace spool

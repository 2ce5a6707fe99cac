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
};

namespace detail {
void export_onnx(const std::string& path, nn::Module& network, const std::function<Variable(const Variable&)>& forward,
                 const Tensor& example, const ExportOptions& options);
}

/// Writes what `network(x)` computes in evaluation mode, for inputs like `example` but of any batch size. An op that
/// ONNX has no form for is an Error that names it.
template <std::derived_from<nn::Module> Network>
void export_onnx(const std::string& path, Network& network, const Tensor& example, const ExportOptions& options = {}) {
  detail::export_onnx(
      path, network, [&](const Variable& x) { return network(x); }, example, options);
}

/// The graph of a file, on the current device, with its weights as parameters. Its `state()` holds the graph too. All
/// operators and attributes that spool does not have are listed in the Error.
std::unique_ptr<nn::Layer> load_onnx(const std::string& path);

/// What a file that spool has exported has near its start: the name of its producer.
constexpr const char* onnx_mark = "\x12\x05spool";

/// By its ending, which "#OUTPUT" may follow.
bool names_onnx_file(const std::string& path);

/// The name of the model in a weights file that holds its own graph. A ModelFile gives that for an ONNX file too.
constexpr const char* onnx_model_name = "onnx";

/// The row for such a file, whose networks take its tensors; or nothing for any other file.
std::optional<nn::ImageModel> onnx_model(const ModelFile& file);

}  // namespace spool

// In spool::classifier, these stand in for the readers of other formats, so that a program links none of them.
#include <spool/core/io/weights.hpp>
#include <spool/inference/onnx.hpp>
#include <spool/inference/onnx/network.hpp>
#include <spool/inference/published.hpp>

namespace spool {
namespace {

[[noreturn]] void refuse(const std::string& path, const char* content) {
  detail::fail(path, "it holds ", content, ", which spool::classifier does not read. Link spool::lite in its place.");
}

}  // namespace

TensorFile detail::read_torch_file(const InputFile& file) { refuse(file.path(), "PyTorch's format"); }

TensorFile onnx::read_classifier(const detail::InputFile& file, const std::string& /*output*/) {
  refuse(file.path(), "an ONNX graph");
}

std::optional<nn::ImageModel> onnx_model(const ModelFile& file) {
  if (file.model() == onnx_model_name) refuse(file.path, "an ONNX graph");
  return std::nullopt;
}

void detail::adopt_translator(ModelFile& /*file*/, const nlohmann::json& /*config*/) {}

}  // namespace spool

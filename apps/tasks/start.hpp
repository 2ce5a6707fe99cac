// Where a task starts: its model, and the weights that it was given.
#pragma once

#include <spool/apps/job.hpp>
#include <spool/inference/model_file.hpp>

namespace spool::app {

/// The file of --weights, if any, and the model that it or --model names. The file's tensors have the model's names.
struct Start {
  std::string model;
  std::optional<nn::ImageModel> row;  // none for the translator
  std::optional<ModelFile> file;
  bool described = false;  // spool wrote the file, or it is ONNX
  bool named = false;      // and it has names for its classes

  explicit Start(const Job& job);

 private:
  void read_weights(const std::string& path);
  void read_graph(const std::string& path);
};

/// For a file that does not fit its model: the way out, which is another of `models` if one fits.
std::string advice_on_model(const ModelFile& file, const nn::ImageModels& models);

}  // namespace spool::app

// Where a task starts: its model, and the weights that it was given.
#pragma once

#include <spool/apps/cli/settings.hpp>
#include <spool/inference/model_file.hpp>

namespace spool::app {

/// The file of --weights, if any, and the model that it or --model names.
struct Start {
  std::string model;
  std::optional<ModelFile> file;
  bool described = false;  // spool wrote the file

  explicit Start(const Settings& settings);

  /// Gives the network the file's weights, but for the parameters in `kept`.
  void load_into(nn::Module& network, const Parameters& kept) const;
};

}  // namespace spool::app

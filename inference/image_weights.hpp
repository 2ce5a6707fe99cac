// A classifier's weights from any program, under the names of spool's networks.
#pragma once

#include <spool/inference/model_file.hpp>
#include <spool/nn/models/image_models.hpp>

namespace spool {

/// What a weights file, and the `config.json` and `preprocessor_config.json` beside it, say of an image model.
struct ImageWeights {
  /// How much is known about the preparation of pictures.
  enum class Preparation {
    stated,  // by the file or its config
    usual,   // the architecture's, as torchvision has it
    unknown  // a graph that says nothing; `info` has ImageNet's
  };

  nn::ImageModel row;
  ClassifierInfo info;  // the classes are numbers unless the file names them
  NamedTensors tensors;
  Preparation preparation = Preparation::usual;
  bool own = false;  // spool has trained it
  bool names_classes = false;
  std::vector<std::string> notes = {};  // for the user, on what was renamed or left out

  /// The tensors for pictures of this size, to which a published vision transformer's positions are resized.
  NamedTensors tensors_for(Extent size) const;
};

/// `model` names a row of the table, and may be "" if the file tells its architecture. Prefixes such as "module." are
/// dropped, and the names of Hugging Face's transformers and of timm are changed to torchvision's.
ImageWeights image_weights(const ModelFile& file, const std::string& model, const nn::ImageModels& table);

/// For an error about a file that does not fit its model: which of the table's models it fits.
std::string advice_on_model(const ModelFile& file, const nn::ImageModels& table);

}  // namespace spool

// A weights file that says what it is for: the network's name and sizes, and its classes or vocabularies.
#pragma once

#include <spool/core/io/safetensors.hpp>
#include <spool/data/image.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/nn/models/seq2seq.hpp>
#include <spool/nn/models/transformer.hpp>
#include <spool/nn/models/vit.hpp>

namespace spool {

struct ClassifierInfo {
  /// What the network's outputs mean.
  enum class Head {
    softmax,    // a logit for each class, of which one is true
    one_logit,  // that of the second of two classes
    sigmoid,    // a logit for each class, of which any number are true
    value,      // a number, less `value_mean` and divided by `value_deviation`
    none,       // nothing: the weights lack the last layer, and give only features
  };

  std::string model;  // a built-in model's name, or one that you give your own
  std::vector<std::string> classes;
  data::Preprocessing preprocessing = {};
  int64_t first_label = 0;  // what stood for the first class in the training data, if that stored numbers: 0 or 1
  Head head = Head::softmax;
  double value_mean = 0, value_deviation = 1;
  std::optional<nn::VisionTransformerOptions> vit = {};  // the sizes of a published "vit" or "dinov2"

  int64_t outputs() const { return head == Head::one_logit ? 1 : std::ssize(classes); }
};

struct TranslatorInfo {
  nn::Seq2seqOptions options;  // of a "seq2seq"
  data::Vocabulary source, target;
  std::string model = "seq2seq";  // or "transformer", or a name that you give your own
  nn::TransformerOptions transformer = {};
  std::string prefix = {};  // goes before each source

  /// A new network on the current device.
  std::unique_ptr<nn::EncoderDecoder> make_network(const nn::TextModels& own_models = {}) const;
  /// The tokens of a normalised source, with the prefix and a space before it.
  Tokens encode_source(const std::string& sentence) const;
  bool is_built_in() const { return model == "seq2seq" || model == "transformer"; }
};

/// These write the file that `spool train` writes, and that `Classifier`, `Translator` and the program read. A network
/// under a built-in model's name must be that model.
void save_model(const std::string& path, const nn::Module& network, const ClassifierInfo& info);
void save_model(const std::string& path, const nn::EncoderDecoder& network, const TranslatorInfo& info);
void save_model(const std::string& path, const nn::Seq2seq& network, const data::Vocabulary& source,
                const data::Vocabulary& target);

/// What such a file says about its model, for a Trainer's `metadata`.
std::map<std::string, std::string> model_metadata(const ClassifierInfo& info);
std::map<std::string, std::string> model_metadata(const TranslatorInfo& info);
/// For any other kind of model, by its name alone.
std::map<std::string, std::string> model_metadata(std::string_view model);

/// `path`, unless that is a run's folder: then its best weights, or without validation its latest.
std::string weights_file(const std::string& path);

/// Any weights file, and what it says: safetensors, PyTorch's .pth or .pt, ONNX, a run's folder, or Hugging Face's
/// folder of a T5 or a Marian. Of a PyTorch checkpoint, the tensors are those under a key such as "state_dict", which
/// is then `metadata["torch.key"]`. Of an ONNX file that spool did not write, `metadata["onnx.guessed"]` lists what it
/// does not say: "classes" and "preprocessing". "net.onnx#logits" chooses one of a graph's outputs.
struct ModelFile : TensorFile {
  std::string path;  // for errors

  explicit ModelFile(const std::string& file);
  ModelFile(const void* bytes, size_t size);

  bool in_memory() const { return path == "the bytes"; }
  /// The model's name, or "" if another program wrote the file.
  std::string model() const;
  bool is_translator() const;
  /// These throw if the file holds something else.
  ClassifierInfo classifier_info() const;
  TranslatorInfo translator_info() const;
};

namespace detail {

/// What a file's metadata says of its model.
ClassifierInfo classifier_info(const std::string& path, const std::map<std::string, std::string>& metadata);

TranslatorInfo translator_info(const std::string& path, const std::map<std::string, std::string>& metadata);

/// The network that `make` gives, with a file's tensors, in evaluation mode. The thread's generator stays as it is. If
/// the network `is_all_state`, with no tensors but its parameters and buffers, it is never initialised.
std::shared_ptr<nn::Module> restore_network(const std::string& path, NamedTensors tensors, Device device,
                                            bool is_all_state,
                                            const std::function<std::unique_ptr<nn::Module>()>& make);
}  // namespace detail
}  // namespace spool

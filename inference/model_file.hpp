// A weights file that says what it is for: the network's name and sizes, and its classes or vocabularies.
#pragma once

#include <spool/core/io/safetensors.hpp>
#include <spool/data/image.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/nn/models/seq2seq.hpp>

namespace spool {

struct ClassifierInfo {
  std::string model;  // a name that `nn::image_model` takes
  std::vector<std::string> classes;
  data::Preprocessing preprocessing = {};
  int64_t first_label = 0;  // what stood for the first class in the training data, if that stored numbers: 0 or 1
};

/// These write the file that `spool train` writes, and that `Classifier`, `Translator` and the program read.
void save_model(const std::string& path, const nn::Module& network, const ClassifierInfo& info);
void save_model(const std::string& path, const nn::Seq2seq& network, const data::Vocabulary& source,
                const data::Vocabulary& target);

namespace detail {

using Metadata = std::map<std::string, std::string>;
inline constexpr const char* translator_name = "seq2seq";
inline constexpr const char* description_key = "spool.model";  // of a JSON object in the metadata

struct TranslatorInfo {
  nn::Seq2seqOptions options;
  data::Vocabulary source, target;
};

/// The network's name, or "" if another program wrote the file. `file` opens the errors.
std::string stored_model(const std::string& file, const Metadata& metadata);
ClassifierInfo read_classifier_info(const std::string& file, const Metadata& metadata);
TranslatorInfo read_translator_info(const std::string& file, const Metadata& metadata);

Metadata describe(const ClassifierInfo& info);
Metadata describe(const nn::Seq2seqOptions& options, const data::Vocabulary& source, const data::Vocabulary& target);

/// The name of a tensor that holds NaN or infinity, if one does.
std::optional<std::string> find_non_finite(const NamedTensors& tensors);

/// The network that `make` gives, on the CPU, with these weights, in evaluation mode. The thread's generator stays as
/// it is.
std::shared_ptr<nn::Module> restore_network(const std::string& file, const NamedTensors& weights,
                                            const std::function<std::unique_ptr<nn::Module>()>& make);

}  // namespace detail
}  // namespace spool

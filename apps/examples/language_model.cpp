// A new kind of task: a small Transformer that predicts a text byte by byte. `program::run` gives it the commands and
// flags of spool, and with them resuming, memory budgets, workers and curves:
//
//   language_model train --data book.txt --steps 2000 --out runs/book
//   language_model eval --weights runs/book --data book.txt
#include <spool/apps/program.hpp>
#include <spool/spool.hpp>
using namespace spool;

constexpr int64_t context = 64, width = 96, heads = 4, bytes = 256;

struct LanguageModel : nn::Module {
  nn::Embedding tokens{*this, "tokens", bytes, width}, places{*this, "places", context, width};
  nn::Sequential blocks{*this, "blocks"};
  nn::LayerNorm norm{*this, "norm", width};
  nn::Dense head{*this, "head", width, bytes};

  explicit LanguageModel(float dropout) {
    const nn::TransformerLayerOptions block{
        .width = width, .heads = heads, .inner = 4 * width, .dropout = dropout, .attention = {.causal = true}};
    for (int layer = 0; layer < 2; ++layer) blocks.append<nn::TransformerLayer>(block);
  }

  Variable operator()(const Tensor& text) {  // (N, context) -> (N, context, bytes)
    return head(norm(blocks(tokens(text) + places.weight)));
  }
};

/// The file in windows that do not overlap. A window's target is the window one byte later.
data::DatasetPointer windows_of(const std::string& path) {
  Tokens text;
  for (const std::string& line : data::read_lines(path)) {
    for (const unsigned char byte : line + "\n") text.push_back(byte);
  }
  const int64_t count = (std::ssize(text) - 1) / context;
  if (count < 1) throw Error(path + ": the text needs more than 64 bytes.");
  const Tensor all = Tensor::from({std::ssize(text)}, text);
  const auto windows = [&](int64_t first) {
    return slice(all, 0, first, first + count * context).reshape({count, context});
  };
  return data::from_tensors(windows(0), windows(1));
}

tasks::Task language_modelling(const tasks::TaskOptions& options) {
  const auto loss = [smoothing = options.label_smoothing.value_or(0)](nn::Module& network, const data::Batch& batch) {
    return cross_entropy(static_cast<LanguageModel&>(network)(batch.inputs), batch.targets,
                         {.label_smoothing = smoothing});
  };
  tasks::Task task{
      .model = "language_model",
      .options = options,
      .make_network = [dropout = options.dropout.value_or(0)] { return std::make_unique<LanguageModel>(dropout); },
      .loss = loss,
      .recipe = {.batch_size = 16, .optimizer = tasks::OptimizerKind::adamw, .learning_rate = 3e-3}};
  if (options.data.empty() || options.is_synthetic()) throw Error("give a text file as the data.");
  tasks::use_data(task, windows_of(options.data));
  return task;
}

int main(int argc, char** argv) { return program::run(argc, argv, "language_model", language_modelling); }

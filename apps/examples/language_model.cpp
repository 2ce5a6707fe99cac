// A new kind of task: a small Transformer that predicts a text byte by byte. `program::run` gives it the commands and
// flags of spool, and with them resuming, memory budgets, workers and curves:
//
//   language_model train --data book.txt --steps 2000 --out runs/book
//   language_model eval --weights runs/book --data book.txt
#include <spool/apps/program.hpp>
#include <spool/spool.hpp>
using namespace spool;

constexpr int64_t context = 64, width = 96, heads = 4, bytes = 256;

struct Block : nn::Layer {
  nn::LayerNorm first{*this, "first", width}, second{*this, "second", width};
  nn::MultiheadAttention attend{*this, "attend", width, heads, {.causal = true}};
  nn::Dense widen{*this, "widen", width, 4 * width}, narrow{*this, "narrow", 4 * width, width};

  Variable operator()(const Variable& x) override {  // (N, context, width)
    const Variable y = x + attend(first(x));
    return y + narrow(gelu(widen(second(y))));
  }
};

struct LanguageModel : nn::Module {
  nn::Embedding tokens{*this, "tokens", bytes, width}, places{*this, "places", context, width};
  nn::Sequential blocks{*this, "blocks"};
  nn::LayerNorm norm{*this, "norm", width};
  nn::Dense head{*this, "head", width, bytes};

  LanguageModel() {
    for (int layer = 0; layer < 2; ++layer) blocks.append<Block>();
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
  tasks::Task task{.model = "language_model",
                   .options = options,
                   .make_network = [] { return std::make_unique<LanguageModel>(); },
                   .loss =
                       [](nn::Module& network, const data::Batch& batch) {
                         return cross_entropy(static_cast<LanguageModel&>(network)(batch.inputs), batch.targets);
                       },
                   .recipe = {.batch_size = 16, .optimizer = tasks::OptimizerKind::adamw, .learning_rate = 3e-3}};
  tasks::use_data(task, windows_of(options.data));
  return task;
}

int main(int argc, char** argv) { return program::run(argc, argv, "language_model", language_modelling); }

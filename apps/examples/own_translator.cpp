// An encoder-decoder of your own, with all the commands of spool:
//
//   own_translator train --model mine --data pairs.tsv --epochs 10 --out runs/mine
//   own_translator translate --weights runs/mine --beam 5
#include <spool/apps/program.hpp>
#include <spool/spool.hpp>
using namespace spool;

struct Mine : nn::EncoderDecoder {
  static constexpr int64_t width = 64;
  nn::Embedding read, written;
  nn::TransformerLayer encoder{*this, "encoder", {.width = width, .norm_first = false}};
  nn::TransformerLayer decoder{
      *this, "decoder", {.width = width, .norm_first = false, .attention = {.causal = true}, .cross = true}};
  nn::Dense output;

  Mine(int64_t source_words, int64_t target_words)
      : read(*this, "read", source_words, width),
        written(*this, "written", target_words, width),
        output(*this, "output", width, target_words) {}

  Variable operator()(const Tensor& source, const Tensor& target) override {
    const auto positions = [](const Tensor& tokens) {
      return nn::sinusoidal_positions(tokens.shape()[1], width).to(tokens.device());
    };
    const Tensor real = not_equal(source, token::padding);
    return output(decoder(written(target) + positions(target), encoder(read(source) + positions(source), real), real));
  }
};

int main(int argc, char** argv) { return program::run(argc, argv, {}, {nn::text_model_of<Mine>("mine")}); }

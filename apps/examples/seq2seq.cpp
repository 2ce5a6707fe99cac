// Trains a translator, writes seq2seq.safetensors, and translates with that file.
// Usage: seq2seq [PAIRS.tsv [EPOCHS]]. Without a file, it learns to spell out digits.
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

data::SentencePairs spelled_digits() {
  const std::vector<std::string> names{"zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"};
  data::SentencePairs pairs;
  for (Random random; pairs.sources.size() < 2000;) {
    std::string &source = pairs.sources.emplace_back(), &target = pairs.targets.emplace_back();
    for (int64_t left = 3 + random.below(3); left > 0; --left) {
      const int64_t digit = random.below(10);
      source += std::to_string(digit) + (left > 1 ? " " : "");
      target += names[digit] + (left > 1 ? " " : "");
    }
  }
  return pairs;
}

int main(int argc, char** argv) try {
  const data::SentencePairs pairs = argc > 1 ? data::read_pair_table(argv[1]).pairs : spelled_digits();
  const data::Vocabulary source(pairs.sources), target(pairs.targets);
  std::vector<Tokens> sources;
  std::vector<Tokens> targets;
  for (const std::string& sentence : pairs.sources) sources.push_back(source.encode(sentence));
  for (const std::string& sentence : pairs.targets) targets.push_back(target.encode(sentence));

  nn::Seq2seq net({.source_words = source.size(), .target_words = target.size(), .embedding = 128, .hidden = 128});
  net.to(Device::best());
  optim::Adam adam(net.parameters(), {.learning_rate = 3e-3});
  data::Loader loader(data::from_tokens(sources, targets), {.batch_size = 64, .shuffle = true});

  for (int epoch = 1; epoch <= (argc > 2 ? std::stoi(argv[2]) : 8); ++epoch) {
    float total = 0;
    for (auto [from, to] : loader) {
      Tape tape;
      const Variable loss = net.loss(from, to);
      tape.backward(loss);
      optim::clip_norm(net.parameters(), 1);
      adam.step();
      total += loss.item();
    }
    std::cout << "epoch " << epoch << " loss " << total / static_cast<float>(loader.batches_per_epoch()) << std::endl;
  }

  save_model("seq2seq.safetensors", net, source, target);
  const std::string sentence = argc > 1 ? pairs.sources[0] : "3 1 4 1 5";
  std::cout << sentence << " -> " << Translator("seq2seq.safetensors").translate(sentence, {.beam = 5}) << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

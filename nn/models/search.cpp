// Beam search. A sentence ends once as many hypotheses have ended as the beam is wide, and then it leaves the batch.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <spool/autograd/tape.hpp>
#include <spool/nn/models/encoder_decoder.hpp>
#include <utility>

namespace spool::nn {
namespace {

/// The search for one sentence.
class Beam {
 public:
  struct Open {
    Tokens tokens;
    float score;     // the sum of the tokens' log-probabilities
    int64_t parent;  // which of the previous step's hypotheses it continues
  };

  Beam(size_t width, int64_t most_tokens, SpecialTokens special)
      : open_{{{special.start}, 0, 0}}, width_(width), most_tokens_(most_tokens), special_(special) {}

  /// One at first, then `width` of them, and none at the end.
  const std::vector<Open>& open() const { return open_; }
  /// Best first.
  const std::vector<Hypothesis>& finished() const { return finished_; }

  /// Extends the hypotheses, given the log-probabilities (width, words) of each one's next token.
  void advance(const float* scores, int64_t words) {
    const bool last = std::ssize(open_[0].tokens) > most_tokens_;
    std::vector<Open> next;
    size_t rank = 0;
    for (const auto& [score, parent, word] : best_candidates(scores, words)) {
      if (next.size() == width_) break;
      const Tokens& tokens = open_[parent].tokens;
      if (word != special_.end && !last) {
        next.emplace_back(Open{tokens, score, parent}).tokens.push_back(word);
      } else if (rank < width_) {
        finish({{tokens.begin() + 1, tokens.end()}, score / static_cast<float>(tokens.size())});
      }
      ++rank;
    }
    if (finished_.size() >= width_) next.clear(), finished_.resize(width_);
    if (!next.empty()) next.resize(width_, {next[0].tokens, -INFINITY, 0});
    open_ = std::move(next);
  }

 private:
  struct Candidate {
    float score;
    int64_t parent, word;
  };

  /// Twice the width, best first, so that enough are left after those that end. Of equals, the first found wins.
  std::vector<Candidate> best_candidates(const float* scores, int64_t words) const {
    std::vector<Candidate> best;
    float floor = -INFINITY;
    for (int64_t parent = 0; parent < std::ssize(open_); ++parent, scores += words) {
      const float before = open_[parent].score;
      for (int64_t word = next_above(floor, before, scores, 0, words); word < words;
           word = next_above(floor, before, scores, word + 1, words)) {
        if (word == special_.padding || word == special_.start) continue;
        const float score = before + scores[word];
        best.insert(std::find_if(best.begin(), best.end(), [&](const Candidate& other) { return other.score < score; }),
                    {score, parent, word});
        if (best.size() > 2 * width_) best.pop_back();
        if (best.size() == 2 * width_) floor = best.back().score;
      }
    }
    return best;
  }

  /// Nearly all words fall short, so they are passed over in runs that the compiler compares as vectors.
  static int64_t next_above(float floor, float before, const float* scores, int64_t word, int64_t words) {
    constexpr int run = 32;
    for (; word + run <= words; word += run) {
      int above = 0;
      for (int i = 0; i < run; ++i) above += before + scores[word + i] > floor ? 1 : 0;
      if (above > 0) break;
    }
    while (word < words && !(before + scores[word] > floor)) ++word;
    return word;
  }

  void finish(Hypothesis hypothesis) {
    const auto is_worse = [&](const Hypothesis& other) { return other.score < hypothesis.score; };
    finished_.insert(std::find_if(finished_.begin(), finished_.end(), is_worse), std::move(hypothesis));
  }

  std::vector<Open> open_;
  std::vector<Hypothesis> finished_;
  size_t width_;
  int64_t most_tokens_;
  SpecialTokens special_;
};

}  // namespace

std::vector<std::vector<Hypothesis>> EncoderDecoder::search(const std::vector<Tokens>& sentences, int64_t beam) {
  detail::require(beam > 0, "translate", "the beam must be at least 1, not ", beam, ".");
  if (sentences.empty()) return {};
  const NoRecord no_record;
  std::vector<Beam> beams;
  std::vector<int64_t> parents;
  for (const Tokens& sentence : sentences) {
    parents.push_back(std::ssize(beams));
    beams.emplace_back(beam, growth_ * std::ssize(sentence) + 6, special_);
  }

  for (const Step step = start(sentences, beam); !parents.empty();) {
    Tokens latest;
    for (const Beam& own : beams) {
      for (const Beam::Open& hypothesis : own.open()) latest.push_back(hypothesis.tokens.back());
    }
    const Tensor scores = log_softmax(step(latest, std::exchange(parents, {}))).to(Device::cpu());
    detail::require(scores.rank() == 2 && scores.shape()[0] == std::ssize(latest), "translate", "a step gave ",
                    scores.shape(), " for ", latest.size(), " hypotheses.");
    int64_t row = 0;
    for (Beam& own : beams) {
      const int64_t count = std::ssize(own.open());
      if (count == 0) continue;
      own.advance(scores.data() + row * scores.shape()[1], scores.shape()[1]);
      for (const Beam::Open& hypothesis : own.open()) parents.push_back(row + hypothesis.parent);
      row += count;
    }
  }
  std::vector<std::vector<Hypothesis>> results(beams.size());
  std::transform(beams.begin(), beams.end(), results.begin(), std::mem_fn(&Beam::finished));
  return results;
}

}  // namespace spool::nn

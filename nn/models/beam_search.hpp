// Private: beam search for one sentence. With a width of 1 it is greedy search.
#pragma once

#include <algorithm>
#include <cmath>
#include <spool/core/tokens.hpp>

namespace spool::detail {

class Beam {
 public:
  struct Hypothesis {
    Tokens tokens;
    float score;     // the sum of the tokens' log-probabilities
    int64_t parent;  // which of the previous step's hypotheses it continues
  };

  /// All hypotheses start alike, so all but the first start as impossible.
  Beam(int64_t width, int64_t most_tokens) : open_(width, {{token::start}, -INFINITY, 0}), most_tokens_(most_tokens) {
    open_[0].score = 0;
  }

  /// Always `width` of them.
  const std::vector<Hypothesis>& open() const { return open_; }
  bool done() const { return finished_ >= open_.size(); }
  /// The finished sentence with the best score per token, without <start> and <end>.
  const Tokens& best() const { return best_; }

  /// Extends the hypotheses, given the log-probabilities (width, words) of each one's next token.
  void advance(const float* scores, int64_t words) {
    const size_t width = open_.size();
    const bool last = std::ssize(open_[0].tokens) > most_tokens_;
    std::vector<Hypothesis> next;
    size_t rank = 0;
    for (const auto& [score, parent, word] : best_candidates(scores, words)) {
      if (next.size() == width) break;
      const Tokens& tokens = open_[parent].tokens;
      if (word == token::end || last) {
        if (rank < width) finish(tokens, score);
      } else {
        next.emplace_back(Hypothesis{tokens, score, parent}).tokens.push_back(word);
      }
      ++rank;
    }
    if (next.empty()) {
      finished_ = width;
      return;
    }
    next.resize(width, {next[0].tokens, -INFINITY, 0});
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
    for (int64_t parent = 0; parent < std::ssize(open_); ++parent) {
      for (int64_t word = 0; word < words; ++word) {
        const float score = open_[parent].score + scores[parent * words + word];
        if (!(score > floor) || word == token::padding || word == token::start) continue;
        best.insert(std::find_if(best.begin(), best.end(), [&](const Candidate& other) { return other.score < score; }),
                    {score, parent, word});
        if (best.size() > 2 * open_.size()) best.pop_back();
        if (best.size() == 2 * open_.size()) floor = best.back().score;
      }
    }
    return best;
  }

  void finish(const Tokens& tokens, float score) {
    ++finished_;
    const float per_token = score / static_cast<float>(tokens.size());
    if (per_token <= best_score_) return;
    best_score_ = per_token;
    best_.assign(tokens.begin() + 1, tokens.end());
  }

  std::vector<Hypothesis> open_;
  int64_t most_tokens_;
  size_t finished_ = 0;
  Tokens best_;
  float best_score_ = -INFINITY;
};

}  // namespace spool::detail

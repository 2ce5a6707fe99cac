// The tokens that every vocabulary and every text model begin with.
#pragma once

#include <cstdint>
#include <vector>

namespace spool {

using Tokens = std::vector<int64_t>;

namespace token {
inline constexpr int64_t padding = 0, unknown = 1, start = 2, end = 3;
inline constexpr int64_t reserved = 4;  // how many these are
}  // namespace token

/// Their numbers in some vocabulary. A published model has its own.
struct SpecialTokens {
  int64_t start = token::start, end = token::end, padding = token::padding;
};

/// Cuts a sentence to `most` tokens between its <start> and its <end>. Returns whether it had more.
inline bool shorten(Tokens& tokens, int64_t most) {
  const bool longer = std::ssize(tokens) > most + 2;
  if (longer) tokens.erase(tokens.begin() + most + 1, tokens.end() - 1);
  return longer;
}

}  // namespace spool

// libFuzzer's entry, for the parser that SPOOL_PARSER names. tests/fuzz/run builds and starts it.
#include <fstream>
#include <spool/tests/fuzz/parsers.hpp>

namespace {
spool::test::Parser chosen;
}

// NOLINTBEGIN(readability-identifier-naming)
/// Puts the samples in the corpus, which is the first argument.
extern "C" int LLVMFuzzerInitialize(const int* /*count*/, char*** arguments) {
  const char* name = std::getenv("SPOOL_PARSER");
  for (const spool::test::Parser& parser : spool::test::parsers()) {
    if (name != nullptr && parser.name == name) chosen = parser;
  }
  if (!chosen.parse) throw spool::Error("SPOOL_PARSER names no parser.");
  for (size_t i = 0; i < chosen.samples.size(); ++i)
    std::ofstream(spool::detail::text((*arguments)[1], "/sample", i)) << chosen.samples[i];
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  try {
    chosen.parse({bytes, size});
  } catch (const spool::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)

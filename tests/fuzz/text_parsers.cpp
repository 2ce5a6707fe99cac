#include <spool/data/text.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/tests/fuzz/parsers.hpp>

namespace spool::test {
namespace {

void parse_text(const std::string& bytes) {
  const data::SentencePairs pairs = data::read_pairs(only_file("pairs", bytes));
  const data::Vocabulary vocabulary(pairs.sources, {});
  vocabulary.decode(data::Vocabulary::load(vocabulary.save()).encode(pairs.targets[0]));
}

}  // namespace

std::vector<Parser> text_parsers() {
  return {{"text",
           {"English\tKorean\r\n\"Hi, \"\"you\"\"!\"\t안녕.\tx\nIt's Ü\t둘\n", std::string("\xff\xfe"
                                                                                           "a\0\t\0b\0",
                                                                                           8)},
           parse_text}};
}

}  // namespace spool::test

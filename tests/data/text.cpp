#include <cmath>
#include <set>
#include <spool/data/bleu.hpp>
#include <spool/data/loader.hpp>
#include <spool/data/text.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;
using Lines = std::vector<std::string>;

namespace {

std::string utf16(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text)
    bytes += {static_cast<char>(big_endian ? unit >> 8 : unit), static_cast<char>(big_endian ? unit : unit >> 8)};
  return bytes;
}

data::SentencePairs table(const std::string& bytes) {
  return data::read_pair_table(Folder().write("pairs.txt", bytes)).pairs;
}

data::SentencePairs aligned(const std::string& source, const std::string& target) {
  const Folder folder;
  return data::read_pair_files(folder.write("train.ko", source), folder.write("train.en", target)).pairs;
}

double bleu(const std::string& translation, const std::string& reference) {
  return data::corpus_bleu({data::split_words(translation, false)}, {data::split_words(reference, false)});
}

}  // namespace

TEST_CASE("a table gives the same pairs however it was saved") {
  const std::u16string wide = u"Go.\t가.\r\nSay \"hi\" 😀\t안녕\r\n";
  for (const std::string& bytes :
       Lines{"Go.\t가.\nSay \"hi\" 😀\t안녕\n", "\xef\xbb\xbfGo.\t가.\r\nSay \"hi\" 😀\t안녕",
             "Go.\t가.\rSay \"hi\" 😀\t안녕\r", "\nGo.\t가.\n \n\t\nSay \"hi\" 😀\t안녕\n\n",
             "English\tKorean\nGo.\t가.\nSay \"hi\" 😀\t안녕\n",
             "en\tko\tsource\nGo.\t가.\tCC-BY 2.0\nSay \"hi\" 😀\t안녕\tCC-BY 2.0\n",
             "Go.\t가.\n\"Say \"\"hi\"\" 😀\"\t안녕\n", "Go.\t가.\rSay \"hi\" 😀\t안녕\n",
             "\"English sentence\"\t\"ko_text\"\n\"Go.\"\t\"가.\"\n\"Say \"\"hi\"\" 😀\"\t\"안녕\"\n",
             utf16(u"\ufeff" + wide, false), utf16(u"\ufeff" + wide, true), utf16(wide, false)}) {
    INFO(bytes);
    const data::SentencePairs pairs = table(bytes);
    CHECK(pairs.sources == Lines{"Go.", "Say \"hi\" 😀"});
    CHECK(pairs.targets == Lines{"가.", "안녕"});
    CHECK(pairs.dropped == 0);
  }
  CHECK(table("Go.\t\"A\" or \"B\"\nGo.\t\"C\"\n").targets == Lines{"\"A\" or \"B\"", "\"C\""});
}

TEST_CASE("aligned files stay aligned through odd line breaks, tabs and empty lines") {
  const data::SentencePairs pairs = aligned("a\u2028b\nc\rd\n\ne\tf\ng\n\n",
                                            "\xef\xbb\xbf"
                                            "1\r\n2\r\n3\r\n4\r\n\r\n\r\n\r\n");
  CHECK(pairs.sources == Lines{"a\u2028b", "c d", "e f"});
  CHECK(pairs.targets == Lines{"1", "2", "4"});
  CHECK(pairs.dropped == 2);
}

TEST_CASE("bad text names the file, the line or both counts") {
  CHECK_ERROR(aligned("a\nb\n", "1\n2\n3\n"), "train.ko has 2 lines and ");
  CHECK_ERROR(aligned("a\nb\n", "1\n2\n3\n"), "train.en has 3: the two files must align");
  CHECK_ERROR(aligned("a\n\xbe\xc8\xb3\xe7\n", "1\n2\n"), "train.ko: line 2 is not UTF-8, which is needed");  // CP949
  CHECK_ERROR(table("a\tb\nc\td\ncaf\xe9\tx\n"), "pairs.txt: line 3 is not UTF-8");                           // Latin-1
  CHECK_ERROR(table(utf16(u"\ufeffa\tb\nc\t\xd800", false)), "line 2");
  CHECK_ERROR(table("a\tb\nc,d\n"), "line 2 has no tab");
  CHECK_ERROR(table("\n"), "no pair of sentences");
  CHECK_ERROR(data::read_pair_table("/no/such/file"), "/no/such/file: cannot be read");
  CHECK_ERROR(data::read_pair_table(Folder().path()), "Is a directory");
}

TEST_CASE("mutated text is read as UTF-8 or refused by name") {
  const Folder folder;
  Random random(1);
  for (int round = 0; round < 1000; ++round) {
    const std::string good =
        round % 2 == 0 ? "\"A \"\"b\"\"\"\t가 😀.\r\nÇ\td\n" : utf16(u"\ufeffA b\t가 😀.\r\nÇ\td\n", false);
    const std::string error = error_of([&] {
      for (const std::string& sentence :
           data::read_pair_table(folder.write("x.tsv", mutate(good, random))).pairs.targets)
        CHECK(data::split_lines(sentence, "the sentence") == Lines{sentence});
    });
    if (error != "no error") CHECK_CONTAINS(error, "x.tsv");
  }
}

TEST_CASE("text is composed and lowercased by Unicode's rules") {
  CHECK(data::normalize_text("\u1112\u1161\u11ab\u1100\u1173\u11af") == "한글");
  CHECK(data::normalize_text(" \u00a0ÄRGER\u3000\u202fE\u0301TÉ ДА  ") == "ärger été да");
  CHECK(data::normalize_text("ΟΔΟΣ ΣΑΣ. İ") == "οδος σας. i\u0307");
  CHECK(data::normalize_text("Sil\u00adbe\u200b") == "silbe");
}

TEST_CASE("punctuation is split from words, and put back") {
  const std::string sentence = "¿qué? he said, \"it's a t-shirt (3.5).\"";
  const Lines words = data::split_words(sentence, true);
  CHECK(words == Lines{"¿", "qué", "?", "he", "said", ",", "\"", "it's", "a", "t-shirt", "(", "3.5", ")", ".", "\""});
  CHECK(data::join_words(words, true) == sentence);
}

TEST_CASE("a vocabulary keeps the most frequent words, after the reserved tokens") {
  const data::Vocabulary vocabulary({"b a c.", "a <unk> d.", "a, c."}, {.size = 7});
  CHECK(vocabulary.size() == 7);
  const Tokens tokens = vocabulary.encode("c b a.");
  CHECK(tokens == Tokens{token::start, 6, token::unknown, 4, 5, token::end});
  CHECK(vocabulary.decode(tokens) == "c <unk> a.");
  CHECK(data::Vocabulary::load(vocabulary.save()).encode("c b a.") == tokens);
  CHECK_ERROR(vocabulary.decode({7}), "none is 7");
  CHECK_ERROR(data::Vocabulary::load("words 2\na\n"), "newer spool");
}

TEST_CASE("text that was tokenised already keeps its tokens") {
  const auto vocabulary = data::Vocabulary::load(data::Vocabulary({"mr. x &apos;s dog .", "a dog ."}).save());
  CHECK(vocabulary.decode(vocabulary.encode("mr. x &apos;s dog.")) == "mr. x &apos;s dog .");
}

TEST_CASE("subwords spell words that were never seen") {
  const Lines sentences{"나는 학교에 간다.", "학생은 집에 있다.", "나는 집을 본다."};
  const auto vocabulary = data::Vocabulary::load(data::Vocabulary(sentences, {.size = 40, .subwords = true}).save());
  CHECK(vocabulary.size() <= 40);
  CHECK(vocabulary.decode(vocabulary.encode("학생을 학교는 본다.")) == "학생을 학교는 본다.");
  CHECK(vocabulary.decode(vocabulary.encode("집x")) == "집<unk>");
  CHECK_ERROR(data::Vocabulary(sentences, {.size = 6, .subwords = true}), "more different characters");
}

TEST_CASE("sentences are padded, and shuffled into batches of similar length") {
  std::vector<Tokens> sentences;
  for (int64_t i = 0; i < 403; ++i) sentences.emplace_back(1 + i % 40, i + 1);
  data::Loader loader(data::from_tokens(sentences, sentences), {.batch_size = 10, .shuffle = true, .threads = 2});
  std::set<int64_t> seen;
  std::vector<int64_t> widths;
  int64_t padding = 0;
  for (const auto& [sources, targets] : loader) {
    const Tokens tokens = sources.to_vector<int64_t>();
    seen.insert(tokens.begin(), tokens.end());
    padding += std::count(tokens.begin(), tokens.end(), token::padding);
    widths.push_back(targets.shape()[1]);
  }
  CHECK(seen.size() == 403 + 1);
  CHECK(padding < 403 * 2);  // random batches would have about 16 a sentence
  CHECK_FALSE(std::is_sorted(widths.begin(), widths.end() - 1));
}

TEST_CASE("BLEU clips counts, smooths, and punishes brevity") {
  CHECK(bleu("a b c d e", "a b c d e") == doctest::Approx(100));
  CHECK(bleu("a b c d", "a b c d e f") == doctest::Approx(100 * std::exp(1 - 6.0 / 4)));
  CHECK(bleu("a a b x y", "a b c d e") == doctest::Approx(100 * std::pow(2.0 / 5 * 1 / 4 * 0.5 / 3 * 0.25 / 2, 0.25)));
  CHECK(bleu("w x y z", "a b c d") == 0);
  CHECK(bleu("", "a") == 0);
}

TEST_CASE("a very long line has the subwords and the normal form of its parts") {
  const std::string part = "die ko\u0308che (3) kochen.";
  std::string line = part, composed = data::normalize_text(part);
  for (int i = 0; i < 11; ++i) {
    line += " " + line;
    composed += " " + composed;
  }
  CHECK(bool{data::normalize_text(line) == composed});
  const data::Vocabulary vocabulary({data::normalize_text(part)}, {.size = 40, .subwords = true});
  CHECK(vocabulary.encode(composed).size() - 2 == 2048 * (vocabulary.encode(data::normalize_text(part)).size() - 2));
  CHECK(bool{vocabulary.decode(vocabulary.encode(composed)) == composed});
  CHECK(vocabulary.encode(std::string(1 << 20, '{')).size() < 200);  // each part's run is one unknown token
}

TEST_CASE("cased subwords give back any text, also after saving") {
  const data::Vocabulary vocabulary = data::Vocabulary::load(
      data::Vocabulary({"Tom has 12 cats.", "톰은 고양이가 있다."}, {.size = 400, .subwords = true, .cased = true})
          .save());
  const std::vector<std::string> pieces{"Tom",    "Ünal",  " ", "  ",      "\t", "\u00a0", "\u2581", "<unk>", "<s>",
                                        "<0x41>", "1,984", "😀", "e\u0301", "뷁", "ﬁ",      "\u200b", "\ufffd"};
  Random random;
  for (int round = 0; round < 300; ++round) {
    std::string text;
    for (int64_t count = round == 0 ? 20'000 : random.below(7); count > 0; --count)
      text += pieces[random.below(std::ssize(pieces))];
    const Tokens tokens = vocabulary.encode(text);
    CHECK(std::count(tokens.begin(), tokens.end(), token::unknown) == 0);
    CHECK(vocabulary.decode(tokens) == text);
  }
  const data::Vocabulary words = data::Vocabulary::load(data::Vocabulary({"Tom saw tom."}, {.cased = true}).save());
  CHECK(words.decode(words.encode(words.normalize(" tom\u00a0saw Tom. "))) == "tom saw Tom.");
}

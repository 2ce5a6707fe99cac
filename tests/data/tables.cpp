// Tables of sentence pairs as people save them.
#include <spool/data/bleu.hpp>
#include <spool/data/text.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;
using Lines = std::vector<std::string>;

namespace {

const Lines english{"Hello there.", "It is late.", "Where are you?", "Good night!"},
    german{"Hallo du.", "Es ist spät.", "Wo bist du?", "Gute Nacht!"};

/// `heading`, then `row` for each pair, with its sentences for E and G and its number for N.
std::string table_of(const std::string& heading, const std::string& row) {
  std::string text = heading;
  for (size_t i = 0; i < english.size(); ++i) {
    for (const char letter : row)
      text += letter == 'E'   ? english[i]
              : letter == 'G' ? german[i]
              : letter == 'N' ? std::to_string(i + 1)
                              : std::string{letter};
  }
  return text;
}

data::SentencePairs pairs_in(const std::string& text, const data::TableOptions& options = {}) {
  const Folder folder;
  return data::read_pair_table(folder.write("pairs", text), options).pairs;
}

void check_clean(const std::string& text, const data::TableOptions& options = {}) {
  INFO(text);
  const data::SentencePairs found = pairs_in(text, options);
  CHECK(found.sources == english);
  CHECK(found.targets == german);
}

}  // namespace

TEST_CASE("every format of table gives the pairs of the plain file") {
  for (const char* row : {"E\tG\n", "E,G\r\n", "E ; G\n\n", "E|G\n", "{\"en\": \"E\", \"de\": \"G\"}\n",
                          "{\"id\": N, \"translation\": {\"en\": \"E\", \"de\": \"G\"}}\n", "[\"E\", \"G\"]\n"}) {
    check_clean(table_of("", row));
    check_clean(gzip(table_of("", row)));
  }
  check_clean(table_of("My sentences;\n;\nEnglish;German\n", "E;G\n"));
  check_clean(table_of("Exported in May\n\nsource\ttarget\n", "E\tG\n"));
  check_clean(table_of("target\tsource\n", "G\tE\n"));
  check_clean(table_of("{\"de\": \"Allein.\"}\n", "{\"en\": \"E\", \"de\": \"G\"}\n"));
}

TEST_CASE("a column that cannot be sentences is never trained on") {
  for (const char* row : {"0.9N\tE\tG\n", "N\tE\t10N\tG\n", "doc_N\tE\tG\t0.N\n", "https://example.org/N\tE\tG\n"})
    check_clean(table_of("", row));
  check_clean(table_of("id,score,en,de\n", "N,0.N,E,G\n"));
  CHECK_ERROR(pairs_in(table_of("", "0.9N\tG\n")), "cannot be sentences");
  CHECK_ERROR(pairs_in(table_of("", "0.9N\tE\tG\n"), {.columns = {"1", "3"}}), "cannot be sentences");
}

TEST_CASE("columns are chosen by number or by name") {
  const std::string table = table_of("de\tfr\ten\n", "G\tPhrase N.\tE\n");
  CHECK(pairs_in(table).targets[0] == "Phrase 1.");
  check_clean(table, {.columns = {"3", "1"}});
  check_clean(table, {.columns = {"EN", "de"}});
  CHECK_ERROR(pairs_in(table, {.columns = {"en", "ko"}}), "ko");
  CHECK_ERROR(pairs_in(table, {.columns = {"1", "4"}}), "4");
}

TEST_CASE("a quoted cell may hold a separator, a quote or a line break") {
  check_clean(table_of("\"en\",\"de\"\n", "\"E\",\"G\"\n"));
  for (const std::string separator : {"\t", ",", ";"}) {
    const data::SentencePairs pairs =
        pairs_in(table_of("", "E" + separator + "G\n") +
                 detail::text("\"One", separator, " two.\"", separator, "\"Eins\n\"\"zwei\"\".\"\n"));
    REQUIRE(pairs.sources.size() == 5);
    CHECK(pairs.sources[4] == (separator == "\t" ? "One  two." : "One" + separator + " two."));
    CHECK(pairs.targets[4] == "Eins \"zwei\".");
  }
  CHECK_ERROR(pairs_in(table_of("", "E,G\n") + "\"Open,Offen\nNext.,Weiter.\n"), "line 5");
}

TEST_CASE("a row with a stray tab gives no wrong pair") {
  check_clean(table_of("", "E\tG\n") + "Four five\tsix.\tVier fünf sechs.\n");
}

TEST_CASE("what is no table, or an uneven one, is named") {
  CHECK_ERROR(pairs_in("<?xml version=\"1.0\"?>\n<tmx version=\"1.4\">\n"), "TMX");
  CHECK_ERROR(pairs_in("[\n{\"en\": \"a\", \"de\": \"b\"}\n]\n"), "JSON Lines");
  CHECK_ERROR(pairs_in(table_of("# May\n", "{\"en\": \"E\", \"de\": \"G\"}\n")), "line 1 is not JSON");
  CHECK_ERROR(pairs_in(table_of("", "E,G\n") + "Well, yes.,Nun ja.\n"), "line 5");
  CHECK_ERROR(pairs_in(std::string(10'001, '\t') + "a\n"), "columns");
  CHECK_ERROR(pairs_in(gzip(table_of("", "E\tG\n")).substr(0, 40)), "cut off");
}

TEST_CASE("another encoding is read when it is named, and never guessed") {
  std::string latin = table_of("", "E\tG\n");
  latin.replace(latin.find("ä"), 2, "\xe4");
  CHECK_ERROR(pairs_in(latin), "`encoding`");
  check_clean(latin, {.encoding = "cp1252"});
  CHECK_ERROR(pairs_in(latin, {.encoding = "klingon"}), "klingon");
}

TEST_CASE("the advice for Japanese text keeps its backslashes") {
  const std::string text = "a\\b\t\x93\xfa\x96\x7b\x8c\xea\n";
  CHECK_ERROR(pairs_in(text), "CP932");
  const data::SentencePairs pairs = pairs_in(text, {.encoding = "CP932"});
  CHECK((pairs.sources[0] == "a\\b" && pairs.targets[0] == "日本語"));
}

TEST_CASE("references that still have their markup are refused") {
  const Folder folder;
  const std::string plain = folder.write("plain", table_of("", "E\n"));
  CHECK_ERROR(data::read_pair_files(plain, folder.write("a.sgm", table_of("", "<seg id=\"N\">G</seg>\n"))), "SGML");
  CHECK_ERROR(data::read_pair_files(plain, folder.write("b", table_of("", "Ja@@ wohl, G\n"))), "@@");
}

TEST_CASE("exact translations without spaces score 100") {
  const Lines chinese{"我今天很高兴。", "他在学校读书。"};
  CHECK(data::standard_scores(chinese, chinese).bleu == doctest::Approx(100));
  const double near = data::standard_scores({"我今天很开心。", chinese[1]}, chinese).bleu;
  CHECK((near > 50 && near < 90));
}

// What each release has stored still opens, and means the same.
// pin.py made each release's folder.
#include <filesystem>
#include <set>
#include <spool/core/io/safetensors.hpp>
#include <spool/inference/classifier.hpp>
#include <spool/inference/translator.hpp>
#include <spool/tests/apps/program.hpp>
#include <sstream>

using namespace spool;
using namespace spool::test;
using Json = nlohmann::json;
namespace fs = std::filesystem;

namespace {

/// Calls `check` with each release's record, in a fresh copy of its files.
void for_releases(const std::function<void(const Json&)>& check) {
  int releases = 0;
  for (const auto& entry : fs::directory_iterator(SPOOL_RELEASED)) {
    const fs::path& release = entry.path();
    if (!fs::is_directory(release)) continue;
    INFO(release.filename().string());
    const Folder folder;
    const fs::path before = fs::current_path();
    fs::current_path(folder.path());
    REQUIRE(Process(Words{SPOOL_CMAKE, "-E", "tar", "xf", release / "files.tar.xz"}).finish().status == 0);
    check(Json::parse(read_file(release / "record.json")));
    fs::current_path(before);
    ++releases;
  }
  CHECK(releases > 0);
}

/// Each of the release's values is there. Fractions may differ by rounding, as between two processors, and the
/// measurements of time and memory by any amount.
void check_same(const Json& found, const Json& released) {
  const std::set<std::string> measured{"/samples_per_second", "/data_wait_share", "/peak_rss_mib", "/peak_tensor_mib"};
  const Json flat = released.flatten();
  for (const auto& entry : flat.items()) {
    if (entry.key() == "/bleu" || entry.key() == "/val_bleu") continue;  // a score that spool no longer has
    INFO(entry.key());
    const Json::json_pointer path(entry.key());
    REQUIRE(found.contains(path));
    if (measured.contains(entry.key())) {
      CHECK(found[path].is_number());
    } else if (entry.value().is_number_float()) {
      CHECK(found[path].get<double>() == doctest::Approx(entry.value().get<double>()).epsilon(1e-4));
    } else {
      CHECK(found[path] == entry.value());
    }
  }
}

Json description_of(const std::string& path) { return Json::parse(load_safetensors(path).metadata.at("spool.model")); }

}  // namespace

TEST_CASE("a release's weights give the release's answers, in the program and in the library") {
  for_releases([](const Json& record) {
    const Json& answers = record["answers"];
    for (const auto& answer : answers.items()) {
      INFO(answer.key());
      check_same(run(answer.key() + " --json").json(), answer.value());
    }
    const Json& best = answers["predict --weights images/model.safetensors picture.png"]["top"][0];
    const Prediction found = Classifier("images/model.safetensors").classify_file("picture.png")[0];
    check_same({{"index", found.index}, {"label", found.label}, {"probability", found.probability}}, best);
    const Json& line = answers["translate --weights subwords.safetensors sentence.txt"];
    CHECK(Translator("subwords.safetensors").translate(line["source"]) == line["translation"].get<std::string>());
  });
}

TEST_CASE("a release's weights still know the samples that they were trained on") {
  for_releases([](const Json& record) {
    if (!record["data"].contains("onnx")) return;  // the first release kept no such record
    CHECK_CONTAINS(complaint("eval --weights images/model.safetensors --data photos/train"), "have seen all");
    CHECK(run("eval --json --weights text --data pairs.tsv").json()["samples"] == 6);
    const Folder other;
    for (const auto& entry : fs::recursive_directory_iterator("photos/train")) {
      if (entry.is_regular_file()) add_pictures(other, entry.path());
    }
    CHECK(run("eval --json --weights images/model.safetensors --data " + other / "photos/train").json()["copies"] == 0);
  });
}

TEST_CASE("a release's run resumes from its checkpoint and its config, and ends as it did in the release") {
  for_releases([](const Json& record) {
    for (const auto& [name, result] : record["resumed"].get<std::map<std::string, Json>>()) {
      const std::string folder = name + "-finished", weights = folder + "/model.safetensors";
      INFO(folder);
      fs::copy(name, folder);
      const Outcome outcome = run("train --resume --json --out " + folder + " " + record["data"].value(name, ""));
      CHECK_CONTAINS(outcome.err, "resuming after");
      check_same(outcome.json(), result);
      CHECK(step_error(name + "/model.safetensors", weights, folder + ".safetensors") < 1e-2);
      check_same(description_of(weights), description_of(folder + ".safetensors"));
      CHECK(read_file(folder + "/metrics.jsonl").starts_with(read_file(name + "/metrics.jsonl")));
    }
  });
}

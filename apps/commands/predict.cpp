// spool predict: the likeliest classes of some images.
#include <fmt/format.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/core/io/file_system.hpp>

namespace spool::app {
namespace {

/// A folder stands for the images at any depth below it.
Words image_files(const Words& paths) {
  Words files;
  for (const std::string& path : paths) {
    const bool on_web = !is_local(path) && path.starts_with("http");  // which has no folders
    const Words found =
        !on_web && file_system(path).size(path) == FileSystem::folder ? data::find_pictures(path) : Words{path};
    if (found.empty()) throw Error(printable(path) + ": the folder has no images (.jpg, .png, .webp, .bmp or .gif).");
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

/// In quotes. A spreadsheet would take a cell that begins with one of "=+-@" as a formula, but not after an apostrophe.
std::string csv_cell(const std::string& text) {
  const size_t first = text.find_first_not_of(' ');
  std::string cell =
      first != std::string::npos && std::string_view("=+-@").find(text[first]) != std::string_view::npos ? "\"'" : "\"";
  for (const char letter : printable(text)) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string csv_header(int64_t top) {
  std::string header = "file,label,probability";
  for (int64_t rank = 2; rank <= top; ++rank) header += fmt::format(",label_{0},probability_{0}", rank);
  return header;
}

void print_top(const Settings& settings, const std::string& path, const std::vector<Prediction>& likeliest) {
  const std::string file = without_secrets(path);
  Json top = Json::array();
  std::string text = settings.csv ? csv_cell(file) : printable(file);
  for (const auto& [index, label, probability] : likeliest) {
    if (!std::isfinite(probability))
      throw training::Diverged(
          "the network's output is NaN or infinite: its training diverged. Train with a lower --learning-rate.");
    top.push_back({{"index", index}, {"label", label}, {"probability", probability}});
    text += settings.csv ? fmt::format(",{},{:.6f}", csv_cell(label), probability)
                         : fmt::format("\n  {:6.2f}%  {}", 100 * probability, printable(label));
  }
  print_result(settings.json, {{"file", file}, {"top", top}}, text);
}

}  // namespace

int predict(Job& job) {
  const Settings& settings = job.settings;
  tasks::Session session(job.make_task(Medium::images, "For a translator, use `spool translate`."), settings.fit);
  const Words all = image_files(settings.arguments);
  session.prepare(false, std::ssize(all));
  const Classifier classifier = tasks::classifier_of(session.task, session.network());

  int64_t answered = 0;
  for (size_t next = 0; next < all.size();) {
    Words files;
    Tensors crops;
    for (; next < all.size() && std::ssize(files) < session.batch_size(); ++next) {
      try {
        crops.push_back(data::read_image(all[next], classifier.info().preprocessing));
        files.push_back(all[next]);
      } catch (const data::BadSample& bad) {
        session.skip(bad);
      }
    }
    const auto tops = classifier.classify_crops(crops, settings.top);
    for (size_t i = 0; i < files.size(); ++i) {
      if (answered++ == 0 && settings.csv) print_result(false, {}, csv_header(std::ssize(tops[i])));
      print_top(settings, files[i], tops[i]);
    }
  }
  if (answered == 0) throw Error("none of the images could be read.");
  return 0;
}

}  // namespace spool::app

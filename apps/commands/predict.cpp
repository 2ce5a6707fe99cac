// spool predict: the likeliest classes of some images.
#include <fmt/format.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/apps/tasks/image_data.hpp>
#include <spool/apps/tasks/image_task.hpp>
#include <spool/apps/tasks/memory_need.hpp>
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

void print_top(const OutputSettings& output, const std::string& path, const std::vector<Prediction>& likeliest) {
  const std::string file = without_secrets(path);
  Json top = Json::array();
  std::string text = output.csv ? csv_cell(file) : printable(file);
  for (const auto& [index, label, probability] : likeliest) {
    Task::require_finite(probability);
    top.push_back({{"index", index}, {"label", label}, {"probability", probability}});
    text += output.csv ? fmt::format(",{},{:.6f}", csv_cell(label), probability)
                       : fmt::format("\n  {:6.2f}%  {}", 100 * probability, printable(label));
  }
  print_result(output, {{"file", file}, {"top", top}}, text);
}

}  // namespace

int predict(const Job& job) {
  const Settings& settings = job.settings;
  const std::unique_ptr<Task> any = make_task(job, Purpose::inference);
  auto* task = dynamic_cast<ImageTask*>(any.get());
  if (task == nullptr) throw Error(settings.model.weights + " holds a translator. Use `spool translate`.");
  const ClassifierInfo info = task->info();
  const Words all = image_files(settings.images.files);
  build_if_it_fits(*task, std::ssize(all), false);
  const Classifier classifier = task->classifier(info);
  int64_t answered = 0;
  bool watch_alpha = !info.preprocessing.background;
  for (size_t next = 0; next < all.size();) {
    Words files;
    Tensors crops;
    for (; next < all.size() && std::ssize(files) < task->batch_size(); ++next) {
      const auto read = [&](const data::Preprocessing& preprocessing) {
        return data::read_image(all[next], preprocessing);
      };
      try {
        crops.push_back(read(info.preprocessing));
        files.push_back(all[next]);
      } catch (const data::BadSample& bad) {
        task->skip(bad);
        continue;
      }
      if (watch_alpha && is_flat(crops.back()) && is_hidden_in_alpha(read)) {
        note(warning_about_alpha(all[next]));
        watch_alpha = false;
      }
    }
    const auto tops = classifier.classify_crops(crops, settings.images.top);
    for (size_t i = 0; i < files.size(); ++i) {
      if (answered++ == 0 && settings.output.csv) print_result(settings.output, {}, csv_header(std::ssize(tops[i])));
      print_top(settings.output, files[i], tops[i]);
    }
  }
  if (answered == 0) throw Error("none of the images could be read.");
  return 0;
}

}  // namespace spool::app

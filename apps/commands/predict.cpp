// spool predict: the likeliest classes of some images, or their numbers.
#include <fmt/format.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/core/io/file_system.hpp>

namespace spool::app {
namespace {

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

void require_finite(const Tensor& outputs) {
  if (find_non_finite({{"", outputs}}))
    throw training::Diverged(
        "the network's output is NaN or infinite: its training diverged. Train with a lower --learning-rate.");
}

/// Of independent labels, all that apply are shown, unless the table's columns limit them.
void print_top(const Settings& settings, const std::string& file, const ClassifierInfo& info,
               const float* probabilities) {
  const int64_t applying =
      std::count_if(probabilities, probabilities + info.classes.size(), [](float share) { return share > 0.5F; });
  Json top = Json::array();
  std::string text = settings.csv ? csv_cell(file) : printable(file);
  for (const auto& [index, label, probability] :
       likeliest(probabilities, info.classes, std::max(settings.top, settings.csv ? 0 : applying))) {
    top.push_back({{"index", index}, {"label", label}, {"probability", probability}});
    text += settings.csv ? fmt::format(",{},{:.6f}", csv_cell(label), probability)
                         : fmt::format("\n  {:6.2f}%  {}", 100 * probability, printable(label));
  }
  print_result(settings.json, {{"file", file}, {"top", top}}, text);
}

}  // namespace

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

void for_batches(const Words& files, tasks::Session& session, const Classifier& classifier,
                 const std::function<void(const Words&, const Tensor&)>& take) {
  bool any = false;
  for (size_t next = 0; next < files.size();) {
    Words some;
    Tensors crops;
    for (; next < files.size() && std::ssize(some) < session.batch_size(); ++next) {
      try {
        crops.push_back(data::read_image(files[next], classifier.info().preprocessing));
        some.push_back(without_secrets(files[next]));
      } catch (const data::BadSample& bad) {
        session.skip(bad);
      }
    }
    if (!some.empty()) take(some, classifier.batch_of_crops(crops));
    any = any || !some.empty();
  }
  if (!any) throw Error("none of the images could be read.");
}

int predict(Job& job) {
  const Settings& settings = job.settings;
  tasks::Session session(job.make_task(Medium::images, "For a translator, use `spool translate`."), settings.fit);
  const Words all = image_files(settings.arguments);
  session.prepare(false, std::ssize(all));
  const Classifier classifier = tasks::classifier_of(session.task, session.network());
  const ClassifierInfo& info = classifier.info();
  if (info.head == ClassifierInfo::Head::none)
    throw Error(fmt::format(
        "{}: it has no last layer ({}), so it cannot tell classes. Train one first, or get its features with `spool "
        "embed`.",
        printable(without_secrets(settings.task.weights ? settings.task.weights.path() : settings.task.model)),
        session.task.head));
  const bool numbers = info.head == ClassifierInfo::Head::value;
  std::string header = numbers ? "file,predicted_value" : csv_header(std::min(settings.top, std::ssize(info.classes)));
  for_batches(all, session, classifier, [&](const Words& files, const Tensor& images) {
    const Tensor answers = numbers ? classifier.values(images) : exp(classifier.log_probabilities(images));
    require_finite(answers);
    if (settings.csv && !header.empty()) print_result(false, {}, std::exchange(header, ""));
    for (size_t i = 0; i < files.size(); ++i) {
      const float* own = answers.data() + i * info.classes.size();
      if (!numbers) print_top(settings, files[i], info, own);
      if (numbers)
        print_result(settings.json, {{"file", files[i]}, {"value", *own}},
                     settings.csv ? fmt::format("{},{}", csv_cell(files[i]), *own)
                                  : fmt::format("{}  {:.6g}", printable(files[i]), *own));
    }
  });
  return 0;
}

}  // namespace spool::app

// spool predict: the likeliest classes of some images.
#include <fmt/format.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/apps/tasks/image_task.hpp>
#include <spool/apps/tasks/memory_need.hpp>
#include <spool/data/text.hpp>

namespace spool::app {
namespace {

std::vector<std::string> read_labels(const std::string& path, size_t classes) {
  std::vector<std::string> names = data::read_lines(path);
  std::erase(names, "");
  if (names.size() != classes)
    throw Error(fmt::format("{} has {} names, but the model has {} classes.", path, names.size(), classes));
  return names;
}

void print_top(const OutputSettings& output, const std::string& path, const std::vector<Prediction>& likeliest) {
  const std::string file = without_secrets(path);
  Json top = Json::array();
  std::string text = printable(file);
  for (const auto& [index, label, probability] : likeliest) {
    Task::require_finite(probability);
    top.push_back({{"index", index}, {"label", label}, {"probability", probability}});
    text += fmt::format("\n  {:6.2f}%  {}", 100 * probability, printable(label));
  }
  print_result(output, {{"file", file}, {"top", top}}, text);
}

}  // namespace

int predict(const Job& job) {
  const ImageSettings& images = job.settings.images;
  const std::unique_ptr<Task> any = make_task(job, Purpose::inference);
  auto* task = dynamic_cast<ImageTask*>(any.get());
  if (task == nullptr) throw Error(job.settings.model.weights + " holds a translator. Use `spool translate`.");
  ClassifierInfo info = task->info();
  if (!images.labels.empty()) info.classes = read_labels(images.labels, info.classes.size());
  build_if_it_fits(*task, std::ssize(images.files), false);
  const Classifier classifier = task->classifier(info);
  for (size_t next = 0; next < images.files.size();) {
    Words files;
    Tensors crops;
    for (; next < images.files.size() && std::ssize(files) < task->batch_size(); ++next) {
      try {
        crops.push_back(data::read_image(images.files[next], info.preprocessing));
        files.push_back(images.files[next]);
      } catch (const data::BadSample& bad) {
        task->skip(bad);
      }
    }
    const auto tops = classifier.classify_crops(crops);
    for (size_t i = 0; i < files.size(); ++i) print_top(job.settings.output, files[i], tops[i]);
  }
  return 0;
}

}  // namespace spool::app

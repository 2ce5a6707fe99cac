// spool predict: the likeliest classes of some images.
#include <fmt/format.h>

#include <spool/apps/commands.hpp>
#include <spool/apps/image_task.hpp>
#include <spool/apps/memory_plan.hpp>
#include <spool/data/text.hpp>
#include <spool/inference/classifier.hpp>

namespace spool::app {
namespace {

std::vector<std::string> read_labels(const std::string& path, size_t classes) {
  std::vector<std::string> names = data::read_lines(path);
  std::erase(names, "");
  if (names.size() != classes)
    throw Error(fmt::format("{} has {} names, but the model has {} classes.", path, names.size(), classes));
  return names;
}

void print_top(const Settings& settings, const std::string& file, const float* probabilities,
               const std::vector<std::string>& names) {
  Json top = Json::array();
  std::string text = file;
  for (const auto& [index, label, probability] : detail::likeliest(probabilities, names, 5)) {
    top.push_back({{"index", index}, {"label", label}, {"probability", probability}});
    text += fmt::format("\n  {:6.2f}%  {}", 100 * probability, label);
  }
  print_result(settings, {{"file", file}, {"top", top}}, text);
}

}  // namespace

int predict(const Settings& settings) {
  const std::unique_ptr<Task> any = make_task(settings);
  if (dynamic_cast<ImageTask*>(any.get()) == nullptr)
    throw Error(settings.weights + " holds a translator. Use `spool translate`.");
  auto& task = static_cast<ImageTask&>(*any);
  const data::Preprocessing& preprocessing = task.preprocessing();
  const auto names = settings.labels.empty() ? task.classes() : read_labels(settings.labels, task.classes().size());
  build_if_it_fits(task, std::ssize(settings.files), false);
  for (size_t next = 0; next < settings.files.size();) {
    std::vector<std::string> files;
    std::vector<Tensor> pictures;
    for (; next < settings.files.size() && std::ssize(files) < task.batch_size(); ++next) {
      try {
        const Tensor picture = data::read_image(settings.files[next], preprocessing);
        pictures.push_back(picture.reshape({1, picture.shape()[0], picture.shape()[1], -1}));
        files.push_back(settings.files[next]);
      } catch (const data::BadSample& bad) {
        task.skip(bad);
      }
    }
    if (files.empty()) continue;
    const Tensor probabilities =
        exp(task.log_probabilities(data::normalize(concatenate(pictures, 0).to(settings.device), preprocessing)));
    for (size_t i = 0; i < files.size(); ++i)
      print_top(settings, files[i], probabilities.data() + i * names.size(), names);
  }
  return 0;
}

}  // namespace spool::app

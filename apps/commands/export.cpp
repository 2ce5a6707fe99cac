// spool export: a classifier as an ONNX file.
#include <fmt/format.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/inference/onnx.hpp>

namespace spool::app {

int export_model(Job& job) {
  const Settings& settings = job.settings;
  const std::string& path = settings.file;
  if (!names_onnx_file(path)) throw Error("--out must name a file that ends in .onnx.");
  tasks::Session session(job.make_task(Medium::images, "Only image models can be exported."), settings.fit);
  require_replaceable(settings, {session.task.options.weights.file().path, settings.task.model, settings.images.labels},
                      onnx_mark);
  session.build(Device::cpu());
  const ClassifierInfo info = tasks::classifier_of(session.task, session.network()).info();
  const Tensor example = Tensor::zeros(session.example(1).inputs.shape(), DType::float32, Device::cpu());
  export_onnx(path, static_cast<nn::Layer&>(*session.network()), example, {info, settings.with_preprocessing});

  const Shape& shape = example.shape();
  const std::string input = settings.with_preprocessing
                                ? "uint8 (N, H, W, 3) RGB pictures of any size"
                                : fmt::format("normalised float32 (N, {}, {}, {})", shape[3], shape[1], shape[2]);
  const int64_t bytes = file_system(path).size(path).value_or(0);
  print_result(
      settings.json,
      {{"file", without_secrets(path)}, {"model", info.model}, {"bytes", bytes}, {"classes", info.classes.size()}},
      fmt::format("{}: {} MiB. It takes {}, and gives {}.", printable(without_secrets(path)), mebibytes(bytes), input,
                  info.head == ClassifierInfo::Head::none    ? "their features"
                  : info.head == ClassifierInfo::Head::value ? "a number for each"
                                                             : with_commas(info.outputs()) + " logits"));
  return 0;
}

}  // namespace spool::app

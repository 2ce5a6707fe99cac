// spool export: a classifier as an ONNX file.
#include <fmt/format.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/apps/tasks/image_task.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/inference/onnx.hpp>

namespace spool::app {

int export_model(const Job& job) {
  const Settings& settings = job.settings;
  const std::string& path = settings.output.file;
  if (!names_onnx_file(path)) throw Error(fmt::format("--out {} must end in .onnx.", printable(without_secrets(path))));
  const std::unique_ptr<Task> any = make_task(job, Purpose::inference);
  auto* task = dynamic_cast<ImageTask*>(any.get());
  if (task == nullptr)
    throw Error(settings.model.weights + " holds a translator, and only image models can be exported.");
  task->build(Device::cpu());
  const ClassifierInfo info = task->info();
  const Tensor example = Tensor::zeros(task->example(1).inputs.shape(), DType::float32, Device::cpu());
  export_onnx(path, static_cast<nn::Layer&>(task->network()), example, {info, settings.output.with_preprocessing});

  const Shape& shape = example.shape();
  const std::string input = settings.output.with_preprocessing
                                ? "uint8 (N, H, W, 3) RGB pictures of any size"
                                : fmt::format("normalised float32 (N, {}, {}, {})", shape[3], shape[1], shape[2]);
  const int64_t bytes = file_system(path).size(path).value_or(0);
  print_result(
      settings.output,
      {{"file", without_secrets(path)}, {"model", task->model()}, {"bytes", bytes}, {"classes", info.classes.size()}},
      fmt::format("{}: {} MiB. It takes {}, and gives the logits of {} classes.", printable(without_secrets(path)),
                  mebibytes(bytes), input, with_commas(std::ssize(info.classes))));
  return 0;
}

}  // namespace spool::app

// spool embed: what a model's last layer reads for each image, as a NumPy file.
#include <fmt/format.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/core/io/file_system.hpp>

namespace spool::app {
namespace {

constexpr const char* npy_mark = " # spool";  // NumPy reads its header as Python, which allows a comment

/// Version 1 of the format: its header fills a multiple of 64 bytes.
std::string npy_header(int64_t rows, int64_t columns) {
  const std::string fields =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}{}", rows, columns, npy_mark);
  return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + fmt::format("{:<117}\n", fields);
}

}  // namespace

int embed(Job& job) {
  const Settings& settings = job.settings;
  if (settings.task.skips_bad_files)
    throw Error("embed gives a row for each image, so it cannot skip any. Leave out --bad-files.");
  if (!settings.file.ends_with(".npy")) throw Error("--out must name a file that ends in .npy.");
  tasks::Session session(job.make_task(Medium::images, "Only image models give features."), settings.fit);
  Words files = image_files(settings.arguments);
  require_replaceable(settings, files, npy_mark);
  session.prepare(false, std::ssize(files));
  const Classifier classifier = tasks::classifier_of(session.task, session.network());

  std::string numbers;
  Progress progress((std::ssize(files) - 1) / session.batch_size() + 1);
  for_batches(files, session, classifier, [&](const Words& some, const Tensor& images) {
    const Tensor rows = classifier.features(images);
    numbers.append(static_cast<const char*>(rows.data<void>()), rows.bytes());
    progress.advance(std::ssize(some), "computing features");
  });
  const auto width = static_cast<int64_t>(numbers.size() / sizeof(float) / files.size());
  file_system(settings.file).write(settings.file, {npy_header(std::ssize(files), width), numbers});
  for (std::string& file : files) file = without_secrets(file);
  print_result(
      settings.json,
      {{"file", without_secrets(settings.file)}, {"rows", files.size()}, {"columns", width}, {"images", files}},
      fmt::format("{}: {} rows of {} features", printable(without_secrets(settings.file)),
                  with_commas(std::ssize(files)), with_commas(width)));
  return 0;
}

}  // namespace spool::app

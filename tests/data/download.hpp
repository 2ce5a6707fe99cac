// A data set as people download one, and how it is read.
#pragma once

#include <filesystem>
#include <spool/data/images.hpp>
#include <spool/tests/support.hpp>

namespace spool::test {

using data::Split;

struct Download : Folder {
  /// A picture at each of these paths.
  explicit Download(const std::string& paths = "") { add_pictures(*this, paths); }

  /// Each sample as FILE=CLASS, by name; then "|" and the validation split's, and "||" and the test split's.
  std::string reading(const data::LayoutOptions& options = {}) const {
    const data::ImageLayout layout(path(), options);
    const auto training = layout.open(Split::training);
    std::string all = listed(*training);
    for (const Split split : {Split::validation, Split::test}) {
      if (!layout.has(split)) continue;
      const auto scored = layout.open(split);
      scored->use_classes(training->classes());
      all += (split == Split::test ? " || " : " | ") + listed(*scored);
    }
    return all;
  }
  static std::string listed(const data::Images& images) {
    std::map<std::string, std::string> classes;
    for (int64_t i = 0; i < images.size(); ++i)
      classes[std::filesystem::path(images.place(i)).stem()] = images.classes()[images.label(i)];
    std::string all;
    for (const auto& [file, name] : classes) all += detail::text(all.empty() ? "" : " ", file, "=", name);
    return all;
  }
};

}  // namespace spool::test

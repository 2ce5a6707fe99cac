// Opening the images that the flags name, and telling the user how they are read.
#pragma once

#include <spool/apps/cli/settings.hpp>
#include <spool/data/images.hpp>

namespace spool::app {

/// Of --data; or if that is synthetic, of --val-data. `classes` are those of a model that is to be scored.
data::ImageLayout layout_of(const Settings& settings, const Words& classes = {});
/// Whether training with these settings takes its validation data from the layout.
bool validates(const data::ImageLayout& layout, const Settings& settings);
/// It stops at files in formats that cannot be read, unless they are to be skipped.
std::shared_ptr<data::Images> open_part(const data::ImageLayout& layout, data::Split split, const Settings& settings);

/// How many images each class has, among all or among some.
std::vector<int64_t> class_counts(const data::Images& images);
std::vector<int64_t> class_counts(const data::Images& images, const std::vector<int64_t>& indices);
/// "3 classes: cat (450), dog (100), owl (6)".
std::string classes_text(const Words& classes, const std::vector<int64_t>& counts);
/// Throws unless two classes have images.
void require_two_classes(const data::Images& images);

/// Warnings about classes that cannot be learnt or judged, and about names that look like one class.
Words doubts_about_classes(const Words& classes, const std::vector<int64_t>& trained,
                           const std::vector<int64_t>& validated);

/// Whether a picture is one colour.
bool is_flat(const Tensor& pixels);
/// Whether it is so only because its alpha is dropped. `read` gives it by some preprocessing.
bool is_hidden_in_alpha(const std::function<Tensor(const data::Preprocessing&)>& read);
std::string warning_about_alpha(const std::string& place);
/// That warning, if it holds for one of a few images, and there is no background.
Words doubts_about_alpha(data::Images images);

/// The names in the file of --labels, for a model with these classes.
Words read_labels(const Settings& settings, const Words& classes);

}  // namespace spool::app

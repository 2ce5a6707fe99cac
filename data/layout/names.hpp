// Private: what the name of a file, a folder or a column says about its content.
#pragma once

#include <optional>
#include <spool/data/images.hpp>

namespace spool::data {

/// The runs of letters, in lower case: "TrainSet_2017" -> "train", "set".
std::vector<std::string> words_of(std::string_view name);
/// Whether one of a name's words is in the list, which has a space between and around its words.
bool has_word(std::string_view name, std::string_view list);

/// The one rule for folders, shards, tables and cells: "seg_train", "val2017", "dev-00001" and "testset" name a split.
/// "valley" does not, nor does "train_test_split".
std::optional<Split> split_named(std::string_view name);

/// ".jpg", in lower case; or "".
std::string ending_of(std::string_view name);
/// By its ending. Formats that spool cannot decode count too, so that they are reported and not silently missed.
bool is_picture(std::string_view name);
/// WebP, HEIC, TIFF and their like. A JPEG file of the same name is such a file's converted copy, and takes its place.
bool is_convertible(std::string_view name);

}  // namespace spool::data

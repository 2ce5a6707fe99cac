// The flags, in the groups that commands share. Each sets its part of the settings.
#pragma once

#include <CLI/CLI.hpp>
#include <spool/apps/cli/settings.hpp>

namespace spool::app {

using Group = CLI::App;

constexpr int64_t billion = 1'000'000'000;

void add_size_flag(Group& group, Settings& s);
void add_background_flag(Group& group, Settings& s);
void add_bad_files_flag(Group& group, Settings& s);
void add_preprocessing_flags(Group& group, Settings& s);
void add_picture_flags(Group& group, Settings& s);
void add_label_flags(Group& group, Settings& s);
void add_names_flag(Group& group, Settings& s);
void add_stratify_flag(Group& group, Settings& s);
void add_review_flags(Group& group, Settings& s);
void add_translator_flags(Group& group, Settings& s);
void add_sentence_flags(Group& group, Settings& s);
void add_beam_flag(Group& group, Settings& s);
void add_text_training_flags(Group& group, Settings& s);
void add_encoding_flag(Group& group, Settings& s);
void add_source_flags(Group& group, Settings& s);
void add_validation_flag(Group& group, Settings& s);
void add_split_seed_flag(Group& group, Settings& s);
void add_held_out_flag(Group& group, Settings& s);
void add_data_flags(Group& group, Settings& s);
void add_machine_flags(Group& group, Settings& s);
void add_memory_flags(Group& group, Settings& s);
void add_optimizer_flags(Group& group, Settings& s);
void add_image_training_flags(Group& group, Settings& s);
void add_training_flags(Group& group, Settings& s);
void add_worker_flags(Group& group, Settings& s);
void add_run_flags(Group& group, Settings& s);

}  // namespace spool::app

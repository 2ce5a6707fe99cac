// The program's commands. Each returns the exit status.
#pragma once

#include <spool/apps/commands/job.hpp>

namespace spool::app {

int train(Job& job);
int eval(Job& job);
int predict(Job& job);
int embed(Job& job);
int translate(Job& job);
int bench(Job& job);
int export_model(Job& job);
int compare(Job& job);
int info(Job& job);
int check(Job& job);

/// A folder stands for the images at any depth below it.
Words image_files(const Words& paths);
/// Calls `take` with each batch of the files that can be read, and their normalised images.
void for_batches(const Words& files, tasks::Session& session, const Classifier& classifier,
                 const std::function<void(const Words&, const Tensor&)>& take);

/// Whether bench was given lists of models, batch sizes or precisions.
bool has_lists(const CommandLine& line);
int bench_table(const CommandLine& line);

/// `spool info --data`: how the data is read, without any training.
void describe_images(const Settings& settings);
void describe_pairs(const Settings& settings);

}  // namespace spool::app

// Job: the settings, the models and the workers that a command runs with.
#pragma once

#include <spool/apps/cli/config.hpp>
#include <spool/apps/report/reporter.hpp>
#include <spool/core/workers.hpp>
#include <spool/nn/models/image_models.hpp>

namespace spool::app {

struct Job {
  Settings settings;
  RunConfig config;
  nn::ImageModels models;
  const Workers& workers;
  Reporter& reporter;
};

/// Those of the table, and the translator's.
Words model_names(const nn::ImageModels& models);

}  // namespace spool::app

// What train and bench tell as they go. This one prints only the result; a replaced script's prints that script's
// lines.
#pragma once

#include <spool/apps/output.hpp>

namespace spool::app {

class Reporter {
 public:
  struct Plan {
    int64_t steps;   // that this process will take
    int64_t epochs;  // of the whole run; 0 for bench
    int64_t warmup;  // the first steps, which bench does not time
  };
  struct Step {
    int64_t number;   // from 1, in this process
    int64_t samples;  // of all workers
    double seconds, loss;
  };
  struct Epoch {
    int64_t number, samples;
    double seconds, loss;
    const Json& scores;  // null without validation
  };

  virtual ~Reporter() = default;
  virtual void begin(const Settings& /*settings*/, const Plan& /*plan*/) {}
  virtual void step(const Step& /*step*/) {}
  virtual void epoch(const Epoch& /*epoch*/) {}
  virtual void end(const Settings& settings, const Json& result, const std::string& text) {
    print_result(settings, result, text);
  }
};

}  // namespace spool::app

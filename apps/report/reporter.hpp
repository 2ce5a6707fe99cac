// The observer of train and bench that prints their result. A replaced script's prints that script's lines too.
#pragma once

#include <spool/apps/report/output.hpp>

namespace spool::app {

/// Of bench, it hears the beginning and the steps. That plan has no epochs.
class Reporter : public training::Observer {
 public:
  void prepare(bool json, int64_t warmup, int workers) {
    std::tie(json_, warmup_, workers_) = std::tuple(json, warmup, workers);
  }
  virtual void conclude(const Json& result, const std::string& text) { print_result(json_, result, text); }

 protected:
  bool json_ = false;
  int64_t warmup_ = 0;  // the first steps, which bench does not time
  int workers_ = 1;
};

}  // namespace spool::app

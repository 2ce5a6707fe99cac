// The folder of a run, which one run at a time may write. It knows which of its files are spool's, and when each may
// go.
#pragma once

#include <cstdio>
#include <map>
#include <memory>
#include <string>

namespace spool::training {

struct RunFolderOptions {
  bool resume = false, overwrite = false;
};

/// A Trainer opens its own. Open one earlier to learn of a problem before a long start, or to put more files there.
class RunFolder {
 public:
  static constexpr const char *model = "model.safetensors", *best = "best.safetensors",
                              *checkpoint = "checkpoint.safetensors", *config = "config.yaml",
                              *metrics = "metrics.jsonl", *curves = "curves.svg", *samples = "samples.txt",
                              *samples_mark = "# spool samples", *report = "report.html",
                              *report_mark = "<!doctype html><!-- spool report -->", *features = ".features";

  /// Makes the folder and locks it. Throws if it cannot be written, is in use, or holds a run that the options neither
  /// resume nor overwrite.
  explicit RunFolder(std::string path, RunFolderOptions options = {});

  /// S3 and some network disks have no locks.
  bool is_locked() const { return locked_; }

  /// Takes the folder over. Unless `resumed`, an earlier run's weights stay, and all its files with them, until
  /// `drop_earlier_run`.
  void claim(const std::string& host, bool resumed);
  bool holds_earlier_run() const { return holds_earlier_run_; }
  /// For when this run has something to save. A kill at any point leaves no mixture of the two runs.
  void drop_earlier_run();
  /// Throws if another run has claimed it since, which is possible where there are no locks. If someone has cleared the
  /// folder, this makes it again, with the files that it is to keep.
  void require_ours();

  /// Whether a file of that name is there that lacks `mark` near its start, and so is not one that spool wrote.
  bool is_users(const std::string& name, const std::string& mark) const;
  /// Writes a file, unless the user has one of that name. It waits for an earlier run to be dropped.
  void keep(const std::string& name, const std::string& mark, const std::string& content);
  void remove_events() const;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const;
  bool has(const std::string& name) const;
  /// A whole file, or "" if there is none.
  std::string read(const std::string& name) const;
  void write(const std::string& name, const std::string& content) const;

 private:
  void lock();
  bool has_weights() const { return has(checkpoint) || has(model) || has(best); }

  std::string path_, owner_;
  std::map<std::string, std::string> kept_;
  bool locked_ = false, holds_earlier_run_ = false;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_{nullptr, nullptr};
};

}  // namespace spool::training

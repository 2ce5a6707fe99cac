// The folder of a run, which one run at a time may write.
#pragma once

#include <cstdio>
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
                              *metrics = "metrics.jsonl", *curves = "curves.svg";

  /// Makes the folder and locks it. Throws if it cannot be written, is in use, or holds a run that the options neither
  /// resume nor overwrite.
  explicit RunFolder(std::string path, RunFolderOptions options = {});

  /// S3 and some network disks have no locks.
  bool is_locked() const { return locked_; }

  /// Takes the folder over. Unless `resumed`, what an earlier run left there goes.
  void claim(const std::string& host, bool resumed);
  /// Throws if another run has claimed it since, which is possible where there are no locks.
  void require_ours() const;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const;
  bool has(const std::string& name) const;
  /// A whole file, or "" if there is none.
  std::string read(const std::string& name) const;
  void write(const std::string& name, const std::string& content) const;

 private:
  void lock();

  std::string path_, owner_;
  bool locked_ = false;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_{nullptr, nullptr};
};

}  // namespace spool::training

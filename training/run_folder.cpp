// Two things keep runs apart. The system's lock refuses a second run, and goes with its process, however that ends.
// S3 and some network disks have no locks: there the newest run takes over, and the older one stops at its next write.
#include <spool/training/run_folder.hpp>

#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <spool/core/error.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/core/wording.hpp>
#include <spool/data/events.hpp>

namespace spool::training {

using wording::option;

namespace {

constexpr const char *lock_file = ".lock", *owner_file = ".owner";

}  // namespace

RunFolder::RunFolder(std::string path, RunFolderOptions options) : path_(std::move(path)) {
  file_system(path_).make_folder(path_);
  if (is_local(path_)) lock();
  if (options.overwrite || (options.resume && (has(checkpoint) || has(features)))) return;
  // A run that died before its first checkpoint has left nothing to lose.
  if (!has_weights() && (has(owner_file) || !has(metrics))) return;
  throw Error(options.resume
                  ? fmt::format("{} holds a run but no {}, so there is nothing to resume. Start from its weights with "
                                "{} and another {}.",
                                path_, checkpoint, option("weights"), option("out"))
                  : fmt::format("{} holds a run already. Pass {} to continue it, or {}, or choose another {}.", path_,
                                option("resume"), option("overwrite"), option("out")));
}

void RunFolder::lock() {
  lock_ = {std::fopen((*this / lock_file).c_str(), "ae"), std::fclose};
  if (!lock_) throw Error(fmt::format("{}: cannot write there: {}.", path_, std::generic_category().message(errno)));
  locked_ = flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) == 0;
  if (!locked_ && errno == EWOULDBLOCK) {
    const std::string owner = read(owner_file);
    throw Error(fmt::format("another run is writing {} ({}). End it, or choose another {}.", path_,
                            owner.empty() ? "it is just starting" : owner.substr(0, owner.find('\n')), option("out")));
  }
}

void RunFolder::claim(const std::string& host, bool resumed) {
  if (!owner_.empty()) return;
  write(owner_file, owner_ = fmt::format("process {} on {}\nsince {:.6f}\n", getpid(), host, data::EventFile::now()));
  holds_earlier_run_ = !resumed && has_weights();
}

void RunFolder::drop_earlier_run() {
  holds_earlier_run_ = false;
  for (const char* name : {model, best, metrics, checkpoint}) {
    if (has(name)) file_system(path_).remove(*this / name);
  }
  for (const auto& [name, mark] : {std::pair(samples, samples_mark), {report, report_mark}}) {
    if (has(name) && !is_users(name, mark)) file_system(path_).remove(*this / name);
  }
  for (const auto& [name, content] : kept_) write(name, content);
}

void RunFolder::require_ours() {
  const std::string owner = read(owner_file);
  if (owner.empty()) {
    file_system(path_).make_folder(path_);
    if (locked_ && !has(lock_file)) lock();
    write(owner_file, owner_);
  } else if (owner != owner_) {
    throw std::runtime_error(fmt::format("another run ({}) has taken over {}, so this one stops.",
                                         owner.substr(0, owner.find('\n')), path_));
  }
  for (const auto& [name, content] : kept_) {
    if (!holds_earlier_run_ && !has(name)) write(name, content);
  }
}

bool RunFolder::is_users(const std::string& name, const std::string& mark) const {
  const int64_t size = file_system(path_).size(*this / name).value_or(0);
  return size == FileSystem::folder ||
         (size > 0 && file_system(path_).read(*this / name, 0, 512).find(mark) == std::string::npos);
}

void RunFolder::keep(const std::string& name, const std::string& mark, const std::string& content) {
  if (is_users(name, mark)) return;
  kept_[name] = content;
  if (!holds_earlier_run_) write(name, content);
}

void RunFolder::remove_events() const {
  for (const auto& [name, is_folder] : file_system(path_).list(path_)) {
    if (name.starts_with("events.out.tfevents.") && name.ends_with(".spool")) file_system(path_).remove(*this / name);
  }
}

std::string RunFolder::operator/(const std::string& name) const { return join_path(path_, name); }

bool RunFolder::has(const std::string& name) const { return file_system(path_).size(*this / name).has_value(); }

std::string RunFolder::read(const std::string& name) const {
  const int64_t size = file_system(path_).size(*this / name).value_or(0);
  return size > 0 ? file_system(path_).read(*this / name, 0, size) : "";
}

void RunFolder::write(const std::string& name, const std::string& content) const {
  file_system(path_).write(*this / name, {content});
}

}  // namespace spool::training

#include <spool/tests/apps/program.hpp>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <regex>
#include <sstream>
#include <thread>
#include <utility>

namespace spool::test {

nlohmann::json Outcome::json() const {
  REQUIRE_MESSAGE(status == 0, err);
  return nlohmann::json::parse(out);
}

namespace {

/// A run without --out is saved under the working folder.
const Folder working_folder;
const int entered = chdir(working_folder.path().c_str());

Words command_of(const std::string& line, const Words& more, const std::string& launcher) {
  Words words;
  std::istringstream stream(launcher + " PROGRAM " + line);
  for (std::string word; stream >> word;) words.push_back(word == "PROGRAM" ? SPOOL_PROGRAM : word);
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

}  // namespace

Process::Process(const std::string& line, const Words& more, const std::string& launcher)
    : Process(command_of(line, more, launcher)) {}

Process::Process(Words words) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const std::string out = folder_.write("out", ""), err = folder_.write("err", "");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, err.c_str(), O_WRONLY, 0);
  REQUIRE(posix_spawnp(&id_, arguments[0], &files, nullptr, arguments.data(), environ) == 0);
  posix_spawn_file_actions_destroy(&files);
}

Process::~Process() {
  send(SIGKILL);
  if (id_ != 0) waitpid(id_, nullptr, 0);
}

bool Process::wait_until(const std::function<bool()>& holds) {
  while (id_ != 0 && !holds()) {
    if (waitpid(id_, &status_, WNOHANG) != 0) id_ = 0;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return id_ != 0;
}

bool Process::wait_for_message(const std::string& part) {
  return wait_until([&] { return read_file(folder_ / "err").find(part) != std::string::npos; });
}

void Process::send(int signal) const {
  if (id_ != 0) kill(id_, signal);
}

Outcome Process::finish() {
  if (id_ != 0) waitpid(std::exchange(id_, 0), &status_, 0);
  return {WIFEXITED(status_) ? WEXITSTATUS(status_) : -1, read_file(folder_ / "out"), read_file(folder_ / "err")};
}

Outcome run(const std::string& line, const Words& more) { return Process(line, more).finish(); }

Outcome shell(const std::string& line) { return Process(Words{"sh", "-c", line}).finish(); }

std::string complaint(const std::string& line, const Words& more, int status) {
  const Outcome outcome = run(line, more);
  CHECK_MESSAGE(outcome.status == status, line, ": ", outcome.err);
  CHECK(outcome.out.empty());
  return outcome.err;
}

std::string advice(const std::string& message, const std::string& pattern) {
  std::smatch found;
  REQUIRE_MESSAGE(std::regex_search(message, found, std::regex(pattern)), message);
  return " " + found.str() + " ";
}

}  // namespace spool::test

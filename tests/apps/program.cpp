#include <spool/tests/apps/program.hpp>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <sstream>
#include <thread>

namespace spool::test {

nlohmann::json Outcome::json() const {
  REQUIRE_MESSAGE(status == 0, err);
  return nlohmann::json::parse(out);
}

Outcome run(const std::string& line, const Words& more, int signal) {
  Words words{SPOOL_PROGRAM};
  std::istringstream stream(line);
  for (std::string word; stream >> word;) words.push_back(word);
  words.insert(words.end(), more.begin(), more.end());
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const Folder folder;
  const std::string out = folder.write("out", ""), err = folder.write("err", "");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, err.c_str(), O_WRONLY, 0);
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, arguments[0], &files, nullptr, arguments.data(), environ) == 0);
  posix_spawn_file_actions_destroy(&files);

  int status = 0;
  while (waitpid(child, &status, signal != 0 ? WNOHANG : 0) == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (read_file(err).find("\nstep ") != std::string::npos) kill(child, std::exchange(signal, 0));
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(out), read_file(err)};
}

std::string complaint(const std::string& line, const Words& more, int status) {
  const Outcome outcome = run(line, more);
  CHECK_MESSAGE(outcome.status == status, line, ": ", outcome.err);
  CHECK(outcome.out.empty());
  return outcome.err;
}

}  // namespace spool::test

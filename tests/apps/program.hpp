// Runs the spool program as a user does.
#pragma once

#include <nlohmann/json.hpp>
#include <spool/tests/support.hpp>

namespace spool::test {

using Words = std::vector<std::string>;

inline const std::string mpirun = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca plm isolated ";

/// Sets an environment variable while it lives.
struct Setting {
  const char* name;
  Setting(const char* variable, const char* value) : name(variable) { setenv(name, value, 1); }
  ~Setting() { unsetenv(name); }
};

struct Outcome {
  int status;
  std::string out, err;

  /// Standard output's only line, from a run that must have succeeded.
  nlohmann::json json() const;
};

/// `spool` with the words of `line`, then `more`, while it runs.
class Process {
 public:
  /// `launcher`, such as "mpirun -np 2", comes before the program.
  Process(const std::string& line, const Words& more = {}, const std::string& launcher = "");
  /// Any program, with its arguments.
  explicit Process(Words words);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// Returns false if the process ends first.
  bool wait_until(const std::function<bool()>& holds);
  bool wait_for_message(const std::string& part);
  void send(int signal) const;
  int id() const { return id_; }
  /// The status is -1 after a signal that was not caught.
  Outcome finish();

 private:
  Folder folder_;
  int id_ = 0, status_ = 0;
};

/// Runs `spool` with the words of `line`, then `more`, which may hold spaces.
Outcome run(const std::string& line, const Words& more = {});

/// Runs a line of the shell.
Outcome shell(const std::string& line);

/// The message of a run that must exit with `status`.
std::string complaint(const std::string& line, const Words& more = {}, int status = 2);

/// What `pattern` finds in a message, between spaces, to be passed on as flags.
std::string advice(const std::string& message, const std::string& pattern);

}  // namespace spool::test

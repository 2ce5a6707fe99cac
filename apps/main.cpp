// The spool program: picks the command, and turns exceptions into messages and exit statuses.
#include <map>
#include <spool/apps/commands.hpp>
#include <spool/apps/output.hpp>
#include <spool/data/dataset.hpp>

namespace spool::app {
namespace {

int run(int argc, const char* const* argv) {
  const std::optional<Settings> settings = parse_command_line(argc, argv);
  if (!settings) return 0;
  if (settings->device != "cpu") throw Error("--device " + settings->device + ": this build computes only on the cpu.");
  if (settings->precision != "fp32")
    throw Error("--precision " + settings->precision + ": the CPU computes only in fp32.");
  if (settings->threads) set_thread_count(*settings->threads);
  const std::map<std::string, int (*)(const Settings&)> commands{{"train", train},     {"eval", eval},
                                                                 {"predict", predict}, {"translate", translate},
                                                                 {"bench", bench},     {"info", info}};
  return commands.at(settings->command)(*settings);
}

int complain(const std::string& message, int status) {
  note("spool: " + message);
  return status;
}

}  // namespace
}  // namespace spool::app

int main(int argc, char** argv) {
  using spool::app::complain;
  try {
    return spool::app::run(argc, argv);
  } catch (const spool::data::BadSample& error) {
    return complain(error.what() + std::string(" Fix or remove the file, or pass --bad-files skip."), 2);
  } catch (const spool::Error& error) {
    return complain(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return complain("out of memory. Use a smaller --batch-size.", 1);
  } catch (const std::exception& error) {
    return complain(error.what(), 1);
  }
}

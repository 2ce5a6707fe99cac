#include <spool/tests/fuzz/parsers.hpp>

namespace spool::test {

std::vector<Parser> pickle_parsers() { return {}; }

}  // namespace spool::test

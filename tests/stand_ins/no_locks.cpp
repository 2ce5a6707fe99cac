// Preloaded, this makes every disk one without locks, as some network disks are.
#include <cerrno>

extern "C" int flock(int /*file*/, int /*operation*/) {
  errno = ENOLCK;
  return -1;
}

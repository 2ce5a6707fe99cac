// The back end's kernels, compiled for the host.
#include <spool/tests/cuda/emulator/language.hpp>
// It must come second.
#include <spool/core/cuda/kernels.cu>

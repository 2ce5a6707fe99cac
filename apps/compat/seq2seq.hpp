// The seq2seq script, whose settings are in a YAML file.
#pragma once

#include <spool/apps/compat/script.hpp>

namespace spool::app::compat {

void seq2seq(Call& call);

}  // namespace spool::app::compat

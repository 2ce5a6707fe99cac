// Runs an action on every worker, so that an error on one of them is thrown on all.
#pragma once

#include <spool/core/workers.hpp>

namespace spool {
namespace detail {
std::vector<std::string> together(const Workers& workers, const std::function<std::string()>& action);
}

namespace training {

/// Runs `action` on every worker, and returns the results by rank. A result is a plain struct of numbers, a vector of
/// such, a string, or nothing. If the action throws on any worker, an exception of the same kind and text is thrown on
/// all.
template <class Action>
auto together(const Workers& workers, const Action& action) {
  using Result = decltype(action());
  if constexpr (std::is_void_v<Result>) {
    detail::together(workers, [&] { return action(), std::string(); });
  } else if constexpr (std::is_trivially_copyable_v<Result>) {
    struct Box {  // since a vector of bool has no data()
      Result value;
    };
    std::vector<Result> results;
    for (const auto& one : together(workers, [&] { return std::vector<Box>{{action()}}; }))
      results.push_back(one[0].value);
    return results;
  } else {
    using Item = typename Result::value_type;
    static_assert(std::is_trivially_copyable_v<Item>, "workers can share plain structs, vectors of them, and strings");
    const auto as_bytes = [&] {
      const Result own = action();
      return own.empty() ? std::string()
                         : std::string(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Item));
    };
    std::vector<Result> results;
    for (const std::string& bytes : detail::together(workers, as_bytes)) {
      Result& theirs = results.emplace_back(bytes.size() / sizeof(Item), Item());
      bytes.copy(reinterpret_cast<char*>(theirs.data()), bytes.size());
    }
    return results;
  }
}

/// The same for work that worker 0 does alone.
void on_first_worker(const Workers& workers, const std::function<void()>& action);

/// Whether an exception is one that every worker has. After any other, call `Workers::abort`: the rest still wait.
bool is_shared(const std::exception& error);

}  // namespace training
}  // namespace spool

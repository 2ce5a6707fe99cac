// What the back end notes while a CudaGraph runs a step: whether a replay could repeat it, and which of its values
// the host must supply each time.
#pragma once

#include <spool/core/cuda/runtime.hpp>
#include <spool/core/random.hpp>
#include <unordered_set>

namespace spool::cuda {

/// A kernel's argument that changes from step to step. In a captured step it lies on the device.
template <class T>
struct Live {
  T value;
  const T* address = nullptr;

  constexpr T get() const { return address != nullptr ? *address : value; }
};

/// These need a Lock.
Live<uint64_t> live_key(uint64_t key);
Live<double> live_number(const double* on_host);
/// Adds 1 to a count on the host, now and at each replay.
void count_step(int64_t* on_host);
/// Comes before a call that cannot be captured. It throws in a step that is being captured.
void refuse_capture(const char* why);
bool is_capturing();

/// A graph whose step has used this block is no longer valid. This needs no Lock.
void note_release_for_graphs(Device device, const void* block);

/// The notes on one step.
class Recording {
 public:
  static constexpr size_t most_values = 512;

  /// `values` has room on the device for that many of 8 bytes. Without it, the step is only rehearsed.
  explicit Recording(uint64_t* values = nullptr) : values_(values) {}

  bool capturing() const { return values_ != nullptr; }
  const std::string& obstacle() const { return obstacle_; }

  void note_obstacle(const char* why);
  void note_allocation(const void* block) { made_.insert(block); }
  void note_use(const void* block);
  void note_release(const void* block);
  /// The step has ended. Its result may be the only new tensor that is left.
  void note_end(const void* result);

  /// These two give the value's place on the device, or null.
  const uint64_t* note_key(uint64_t key);
  const double* note_number(const double* on_host);
  void note_count(int64_t* on_host) { counts_.push_back(on_host); }

  /// Does the host's part of one more step: it draws the keys, reads the numbers, and counts.
  void advance();
  void upload_values() const;

 private:
  struct Value {
    const double* number;  // null for a key
    uint64_t bits;
  };

  const uint64_t* place_of(const Value& value);

  uint64_t* values_;
  std::vector<Value> noted_;
  std::vector<int64_t*> counts_;
  Random keys_ = generator();                     // it follows the generator, one key behind
  std::unordered_set<const void*> made_, found_;  // the step's own blocks while they live, and those from before it
  std::string obstacle_;
};

}  // namespace spool::cuda

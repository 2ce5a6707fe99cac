// Private: a reader of Python's pickles that knows data alone: numbers, text, containers, NumPy's arrays and PyTorch's
// tensors. It calls nothing. Any other object becomes an inert value.
#pragma once

#include <deque>
#include <spool/core/dtype.hpp>
#include <string_view>
#include <vector>

namespace spool::detail {

struct Pickled {
  enum class Kind {
    other,     // None, or a value that spool has no use for, such as a float; `number` is 1 if it will become a tensor
    integer,   // `number`
    text,      // `text`, which may be any bytes
    sequence,  // `items`, of a list, a tuple or a set
    mapping,   // `items`: keys and values in turn
    function,  // `text` is its name, and `number` its row in the table of known ones
    storage,   // `number` elements of `dtype`, under the key `text`; `items` has the offset if it is part of that
    tensor,    // `items`: a storage, the offset in it, the sizes and the strides
    dtype,     // `text` is NumPy's code, such as "u1"
    array      // `text` has the bytes; `items`: the sizes and the dtype; `number` is 1 for Fortran's order
  };

  Kind kind = Kind::other;
  int64_t number = 0;
  std::string_view text = {};
  std::vector<Pickled*> items = {};
  DType dtype = DType::uint8;

  /// A mapping's value for this key, or null.
  const Pickled* find(std::string_view key) const;
};

/// Reads the pickles in `bytes` one after another. Their values live as long as the reader and the bytes do.
/// Time and memory are linear in the bytes; a pickle may have 10,000,000 values.
class Unpickler {
 public:
  /// `advice` ends the error for a function that is refused.
  Unpickler(std::string path, std::string_view bytes, std::string advice);

  const Pickled& next();
  int64_t position() const { return static_cast<int64_t>(position_); }
  /// Every storage that has been named so far.
  const std::vector<const Pickled*>& storages() const { return storages_; }

  /// Throws that the file is damaged, unless `holds`.
  void expect(bool holds, const char* what) const;
  /// `value`, which must be of this kind and have at least so many items.
  const Pickled& as(const Pickled* value, Pickled::Kind kind, size_t items = 0) const;
  /// The integers in a sequence.
  std::vector<int64_t> integers(const Pickled* sequence) const;

 private:
  using Items = std::vector<Pickled*>;

  void step(uint8_t opcode);
  std::string_view take(uint64_t count);
  std::string_view take_line();
  uint64_t take_unsigned(int size);
  void push_signed(uint64_t size);
  Pickled* make(Pickled value);
  void push(Pickled value) { stack_.push_back(make(std::move(value))); }
  Pickled* top() const;
  Pickled* pop();
  Items pop(size_t count);
  Items pop_to_mark();
  void add_to_top(Pickled::Kind kind, const Items& items);
  void remember(uint64_t index);
  void recall(uint64_t index);
  void spend(size_t work);

  Pickled function_named(std::string_view module, std::string_view name) const;
  Pickled* call(const Pickled* function, Pickled* arguments);
  void set_state(Pickled& object, const Pickled* state);
  Pickled* storage_of(const Pickled* id);
  Pickled tensor_of(const Pickled* description) const;
  std::string_view from_latin1(std::string_view utf8);

  std::string path_, advice_;
  std::string_view bytes_;
  size_t position_ = 0, work_ = 0;
  std::deque<Pickled> values_;  // they point at each other, perhaps in circles, so none owns another
  std::deque<std::string> decoded_;
  Items stack_, memo_;
  std::vector<size_t> marks_;
  std::vector<const Pickled*> storages_;
};

}  // namespace spool::detail

// A pickle is a program for a small stack machine. This file is that machine, for the binary protocols 2 to 5, whose
// opcodes Python's `pickletools` describes. pickle_objects.cpp has what stands in for the functions that a pickle
// names.
#include <spool/core/io/pickle.hpp>

#include <spool/core/error.hpp>
#include <spool/core/io/limits.hpp>

namespace spool::detail {

using Kind = Pickled::Kind;

namespace {
constexpr size_t most_values = 10'000'000;
}

const Pickled* Pickled::find(std::string_view key) const {
  for (size_t i = 0; kind == Kind::mapping && i + 1 < items.size(); i += 2) {
    if (items[i]->kind == Kind::text && items[i]->text == key) return items[i + 1];
  }
  return nullptr;
}

Unpickler::Unpickler(std::string path, std::string_view bytes, std::string advice)
    : path_(std::move(path)), advice_(std::move(advice)), bytes_(bytes) {}

const Pickled& Unpickler::next() {
  stack_.clear();
  marks_.clear();
  memo_.clear();
  for (uint64_t opcode = take_unsigned(1); opcode != '.'; opcode = take_unsigned(1)) step(opcode);
  return *pop();
}

void Unpickler::step(uint8_t opcode) {
  const auto push_text = [&](int size_bytes) { push({.kind = Kind::text, .text = take(take_unsigned(size_bytes))}); };
  const auto push_count = [&](uint64_t count) { push({Kind::integer, static_cast<int64_t>(count)}); };
  const auto push_sequence = [&](Items items) { push({.kind = Kind::sequence, .items = std::move(items)}); };
  // clang-format off
  switch (opcode) {
    case 0x80: return expect(take_unsigned(1) <= 5, "a protocol up to 5");       // PROTO
    case 0x95: take(8); return;                                                  // FRAME
    case '(': return marks_.push_back(stack_.size());                            // MARK
    case '0': pop(); return;                                                     // POP
    case '1': pop_to_mark(); return;                                             // POP_MARK
    case 'q': return remember(take_unsigned(1));                                 // BINPUT
    case 'r': return remember(take_unsigned(4));                                 // LONG_BINPUT
    case 0x94: return remember(memo_.size());                                    // MEMOIZE
    case 'h': return recall(take_unsigned(1));                                   // BINGET
    case 'j': return recall(take_unsigned(4));                                   // LONG_BINGET

    case 'N': return push({});                                                   // NONE
    case 'G': take(8); return push({});                                          // BINFLOAT
    case 'I': take_line(); return push({});                                      // INT, for Python 2's large ones
    case 0x88: case 0x89: return push_count(0x89 - opcode);                      // NEWTRUE, NEWFALSE
    case 'K': return push_count(take_unsigned(1));                               // BININT1
    case 'M': return push_count(take_unsigned(2));                               // BININT2
    case 'J': return push_signed(4);                                             // BININT
    case 0x8a: return push_signed(take_unsigned(1));                             // LONG1
    case 0x8b: return push_signed(take_unsigned(4));                             // LONG4
    case 'U': case 'C': case 0x8c: return push_text(1);                          // strings, bytes and Unicode,
    case 'T': case 'B': case 'X': return push_text(4);                           // by the size of their length
    case 0x8d: case 0x8e: case 0x96: return push_text(8);

    case ')': case ']': case 0x8f: return push_sequence({});                     // EMPTY_TUPLE, _LIST, _SET
    case 0x85: case 0x86: case 0x87: return push_sequence(pop(opcode - 0x84));   // TUPLE1 to TUPLE3
    case 't': case 0x91: return push_sequence(pop_to_mark());                    // TUPLE, FROZENSET
    case 'a': return add_to_top(Kind::sequence, pop(1));                         // APPEND
    case 'e': case 0x90: return add_to_top(Kind::sequence, pop_to_mark());       // APPENDS, ADDITEMS
    case '}': return push({Kind::mapping});                                      // EMPTY_DICT
    case 's': return add_to_top(Kind::mapping, pop(2));                          // SETITEM
    case 'u': return add_to_top(Kind::mapping, pop_to_mark());                   // SETITEMS
    case 'Q': return stack_.push_back(storage_of(pop()));                        // BINPERSID
      // clang-format on

    case 'c':
    case 'i': {  // GLOBAL, and INST, which is for Python 2's old classes
      const std::string_view module = take_line();
      push(function_named(module, take_line()));
      return expect(opcode == 'c', "no instance of an old class");
    }
    case 0x93: {  // STACK_GLOBAL
      const Items names = pop(2);
      return push(function_named(as(names[0], Kind::text).text, as(names[1], Kind::text).text));
    }
    case 'R':
    case 0x81: {  // REDUCE, NEWOBJ
      const Items parts = pop(2);
      return stack_.push_back(call(parts[0], parts[1]));
    }
    case 'b': {  // BUILD
      const Pickled* state = pop();
      return set_state(*top(), state);
    }
    default:
      fail(path_, "the pickle has the opcode ", int{opcode}, " at byte ", position_ - 1,
           ", which spool does not read. The file is damaged, or holds more than data. ", advice_);
  }
}

void Unpickler::expect(bool holds, const char* what) const {
  require(holds, path_, "the file is damaged or cut off: its pickle should have ", what, " near byte ", position_,
          ". Copy or download it again.");
}

const Pickled& Unpickler::as(const Pickled* value, Kind kind, size_t items) const {
  expect(value != nullptr && value->kind == kind && value->items.size() >= items, "another kind of value");
  return *value;
}

std::vector<int64_t> Unpickler::integers(const Pickled* sequence) const {
  std::vector<int64_t> numbers;
  for (const Pickled* item : as(sequence, Kind::sequence).items) numbers.push_back(as(item, Kind::integer).number);
  return numbers;
}

std::string_view Unpickler::take(uint64_t count) {
  expect(count <= bytes_.size() - position_, "more bytes");
  position_ += count;
  return bytes_.substr(position_ - count, count);
}

std::string_view Unpickler::take_line() {
  const std::string_view line = take(bytes_.substr(position_).find('\n'));
  take(1);
  return line;
}

uint64_t Unpickler::take_unsigned(int size) {
  uint64_t value = 0;
  take(size).copy(reinterpret_cast<char*>(&value), size);
  return value;
}

/// Of a number beyond 64 bits, only the bytes are kept.
void Unpickler::push_signed(uint64_t size) {
  const std::string_view digits = take(size);
  if (size > 8) return push({.text = digits});
  int64_t value = !digits.empty() && static_cast<uint8_t>(digits.back()) >= 128 ? -1 : 0;
  digits.copy(reinterpret_cast<char*>(&value), size);
  push({Kind::integer, value});
}

Pickled* Unpickler::make(Pickled value) {
  constexpr size_t stretch = 1 << 20;
  require(values_.size() < most_values, path_, "a pickle may have up to 10,000,000 values.");
  if (values_.size() % stretch == stretch - 1) require_room(path_, stretch * sizeof(Pickled));
  return &values_.emplace_back(std::move(value));
}

Pickled* Unpickler::top() const {
  expect(!stack_.empty(), "a value");
  return stack_.back();
}

Pickled* Unpickler::pop() { return pop(1)[0]; }

Unpickler::Items Unpickler::pop(size_t count) {
  expect(count <= stack_.size(), "more values");
  Items items(stack_.end() - static_cast<int64_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return items;
}

Unpickler::Items Unpickler::pop_to_mark() {
  expect(!marks_.empty() && marks_.back() <= stack_.size(), "a mark");
  Items items = pop(stack_.size() - marks_.back());
  marks_.pop_back();
  return items;
}

void Unpickler::add_to_top(Kind kind, const Items& items) {
  if (top()->kind == Kind::other) return;  // an inert container, such as a defaultdict
  expect(top()->kind == kind && (kind != Kind::mapping || items.size() % 2 == 0), "a container");
  top()->items.insert(top()->items.end(), items.begin(), items.end());
}

/// Python numbers its memo in order, from 0 or 1.
void Unpickler::remember(uint64_t index) {
  expect(index <= memo_.size() + 1, "the next place in its memo");
  if (index >= memo_.size()) memo_.resize(index + 1);
  memo_[index] = top();
}

void Unpickler::recall(uint64_t index) {
  expect(index < memo_.size() && memo_[index] != nullptr, "a value from its memo");
  stack_.push_back(memo_[index]);
}

/// The memo lets a short pickle ask for one large value again and again, so copies are counted.
void Unpickler::spend(size_t work) { expect((work_ += work) <= 2 * bytes_.size(), "fewer copies of its values"); }

}  // namespace spool::detail

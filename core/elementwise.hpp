// The table of elementwise functions. Each line yields a kernel, a tensor function and a differentiable op.
// The expressions are written for any number-like type: a float, or a packet of floats.
#pragma once

// clang-format off
/// X(name, value at x, which tensor the gradient reads as v, gradient given the output's gradient g)
#define SPOOL_UNARY_FUNCTIONS(X)                                                   \
  X(negate,   -x,                  nothing, -g)                                    \
  X(abs,      x < 0.0F ? -x : x,   inputs,  v < 0.0F ? -g : v > 0.0F ? g : zero)   \
  X(square,   x * x,               inputs,  2.0F * v * g)                          \
  X(sqrt,     sqrt(x),             outputs, 0.5F * g / v)                          \
  X(exp,      exp(x),              outputs, g * v)                                 \
  X(log,      log(x),              inputs,  g / v)                                 \
  X(relu,     x < 0.0F ? zero : x, outputs, v > 0.0F ? g : zero)                   \
  X(sigmoid,  sigmoid(x),          outputs, g * v * (1.0F - v))                    \
  X(tanh,     tanh(x),             outputs, g * (1.0F - v * v))                    \
  X(softplus, (x < 0.0F ? zero : x) + log1p(exp(x < 0.0F ? x : -x)), inputs,       \
              g * sigmoid(v))                                                      \
  X(gelu,     0.5F * x * erfc(-0.70710678F * x), inputs,                           \
              g * (0.5F * erfc(-0.70710678F * v) + 0.39894228F * v * exp(-0.5F * v * v))) \
  X(silu,     x * sigmoid(x),      inputs,  g * sigmoid(v) * (1.0F + v * (1.0F - sigmoid(v))))

/// X(name, value at x and y)
#define SPOOL_BINARY_FUNCTIONS(X)             \
  X(add,         x + y)                       \
  X(subtract,    x - y)                       \
  X(multiply,    x * y)                       \
  X(divide,      x / y)                       \
  X(minimum,     y < x ? y : x)               \
  X(maximum,     y > x ? y : x)               \
  X(leaky,       x > 0.0F ? x : x * y)        \
  X(leaky_slope, x > 0.0F ? zero + 1.0F : y)  \
  X(equal,       x == y ? zero + 1.0F : zero) \
  X(at_least,    x >= y ? zero + 1.0F : zero)
// clang-format on

namespace spool::detail {

enum class Function {
#define SPOOL_ENTRY(name, ...) name, name##_gradient,
  SPOOL_UNARY_FUNCTIONS(SPOOL_ENTRY)
#undef SPOOL_ENTRY
#define SPOOL_ENTRY(name, ...) name,
      SPOOL_BINARY_FUNCTIONS(SPOOL_ENTRY)
#undef SPOOL_ENTRY
};

}  // namespace spool::detail

// The table of elementwise functions. Each line yields a kernel, a tensor function and a differentiable op.
// The expressions are written for any number-like type: a float, or a packet of floats.
#pragma once

// clang-format off
/// X(name, value at x, which tensor the gradient reads as v, gradient given the output's gradient g)
/// Batch norm fuses these, and gives the gradient its input as v in any case.
#define SPOOL_ACTIVATIONS(X)                                                                    \
  X(relu,       x < 0.0F ? zero : x, outputs, v > 0.0F ? g : zero)                              \
  X(relu6,      x < 0.0F ? zero : x > 6.0F ? zero + 6.0F : x, outputs,                          \
                v > 0.0F ? (v < 6.0F ? g : zero) : zero)                                        \
  X(silu,       x * sigmoid(x), inputs, g * sigmoid(v) * (1.0F + v * (1.0F - sigmoid(v))))      \
  X(hard_swish, x < -3.0F ? zero : x > 3.0F ? x : x * (0.16666667F * x + 0.5F), inputs,         \
                v <= -3.0F ? zero : v >= 3.0F ? g : g * (0.33333333F * v + 0.5F))

#define SPOOL_UNARY_FUNCTIONS(X)                                                   \
  X(negate,   -x,                  nothing, -g)                                    \
  X(abs,      x < 0.0F ? -x : x,   inputs,  v < 0.0F ? -g : v > 0.0F ? g : zero)   \
  X(square,   x * x,               inputs,  2.0F * v * g)                          \
  X(sqrt,     sqrt(x),             outputs, 0.5F * g / v)                          \
  X(exp,      exp(x),              outputs, g * v)                                 \
  X(log,      log(x),              inputs,  g / v)                                 \
  X(sin,      sin(x),              inputs,  g * cos(v))                            \
  X(cos,      cos(x),              inputs,  -g * sin(v))                           \
  X(erf,      erf(x),              inputs,  g * 1.12837917F * exp(-v * v))         \
  X(sigmoid,  sigmoid(x),          outputs, g * v * (1.0F - v))                    \
  X(tanh,     tanh(x),             outputs, g * (1.0F - v * v))                    \
  X(softplus, (x < 0.0F ? zero : x) + log1p(exp(x < 0.0F ? x : -x)), inputs,       \
              g * sigmoid(v))                                                      \
  X(gelu,     0.5F * x * erfc(-0.70710678F * x), inputs,                           \
              g * (0.5F * erfc(-0.70710678F * v) + 0.39894228F * v * exp(-0.5F * v * v)))       \
  X(gelu_tanh, x * SPOOL_GELU_GATE(x), inputs,                                                  \
              g * SPOOL_GELU_GATE(v) * (1.0F + (1.0F - SPOOL_GELU_GATE(v)) * v * (1.5957691F + 0.21406444F * v * v))) \
  X(hard_sigmoid, x < -3.0F ? zero : x > 3.0F ? zero + 1.0F : 0.16666667F * x + 0.5F, inputs,   \
              v > -3.0F ? (v < 3.0F ? 0.16666667F * g : zero) : zero)                           \
  SPOOL_ACTIVATIONS(X)

/// (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
#define SPOOL_GELU_GATE(x) sigmoid((x) * (1.5957691F + 0.07135481F * (x) * (x)))

/// X(name, value at x and y)
#define SPOOL_BINARY_FUNCTIONS(X)                  \
  X(add,          x + y)                           \
  X(subtract,     x - y)                           \
  X(multiply,     x * y)                           \
  X(divide,       x / y)                           \
  X(floor_divide, floor(x / y))                    \
  X(pow,          pow(x, y))                       \
  X(minimum,      y < x || isnan(y) ? y : x)       \
  X(maximum,      y > x || isnan(y) ? y : x)       \
  X(leaky,        x > 0.0F ? x : x * y)            \
  X(leaky_slope,  x > 0.0F ? zero + 1.0F : y)      \
  X(equal,        x == y ? zero + 1.0F : zero)     \
  X(not_equal,    x != y ? zero + 1.0F : zero)     \
  X(above,        x > y ? zero + 1.0F : zero)      \
  X(at_least,     x >= y ? zero + 1.0F : zero)     \
  X(only_if,      y != 0.0F ? x : zero)            \
  X(unless,       y != 0.0F ? zero : x)
// clang-format on

namespace spool {
/// A function that a layer applies to its result. In batch norm each is fused, and in other layers the ReLU.
enum class Activation { none, relu, relu6, silu, hard_swish };
}  // namespace spool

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

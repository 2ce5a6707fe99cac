// The functions that the table in core/elementwise.hpp calls, on packets.
#pragma once

#include <spool/core/cpu/numbers.hpp>

namespace spool::cpu::SPOOL_ISA {

/// exp(x) = 2^n * exp(r), where n is a whole number and |r| <= ln(2) / 2. Eight terms of Taylor's series give exp(r).
/// Since 2^128 is no float, the two factors are 2^(n - 1) and `twice` exp(r). The result is 0 for x below -87.
SPOOL_INLINE inline Packet exp(Packet x) {
  x = Eigen::internal::pmin(Eigen::internal::pmax(x, repeat(-87.3F)), repeat(88.8F));  // these keep a NaN of the first
  constexpr float rounder = 0x1.8p23F;  // a sum with it has no fraction, and its low bits hold the whole number
  const Packet rounded = madd(1.44269504F, x, repeat(rounder)), n = rounded - rounder;
  const Packet r = madd(2.12194440e-4F, n, madd(-0.693359375F, n, x));  // ln(2) in two parts, the first exact
  Packet twice = repeat(2.0F / 5040);
  SPOOL_UNROLL for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F}) {
    twice = madd(twice, r, repeat(2 / factorial));
  }
  return twice * packet_of((bits_of(rounded) + 126) << 23);  // the bits of 2^(n - 1)
}
inline Packet log(Packet x) { return Eigen::internal::plog(x); }
inline Packet log1p(Packet x) { return Eigen::internal::generic_plog1p(x); }
inline Packet tanh(Packet x) { return isnan(x) ? x : Eigen::internal::ptanh(x); }
inline Packet sigmoid(Packet x) { return 1.0F / (1.0F + exp(-x)); }
inline Packet sin(Packet x) { return Eigen::internal::psin(x); }
inline Packet cos(Packet x) { return Eigen::internal::pcos(x); }
inline Packet floor(Packet x) { return Eigen::internal::pfloor(x); }

inline Packet pow(Packet x, Packet y) {
  for (int lane = 0; lane < lanes; ++lane) x[lane] = __builtin_powf(x[lane], y[lane]);
  return x;
}

/// Within 5e-7 (Abramowitz and Stegun, formula 7.1.26).
inline Packet erfc(Packet x) {
  const Packet t = 1.0F / (1.0F + 0.3275911F * (x < 0.0F ? -x : x));
  const Packet series =
      0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F)));
  const Packet tail = t * series * exp(-x * x);
  return x < 0.0F ? 2.0F - tail : tail;
}

/// Near 0, where that difference would lose its digits, Taylor's series.
inline Packet erf(Packet x) {
  const Packet s = x * x;
  return s < 0.09F ? x * (1.12837917F + s * (-0.37612639F + s * (0.11283792F - s * 0.02686617F))) : 1.0F - erfc(x);
}

SPOOL_INLINE inline Packet activate(Activation activation, Packet x) {
#define SPOOL_CASE(name, value, reads, gradient) \
  if (activation == Activation::name) return value;
  SPOOL_ACTIVATIONS(SPOOL_CASE)
#undef SPOOL_CASE
  return x;
}

/// `g` is the gradient of the activation's output, and `v` its input.
SPOOL_INLINE inline Packet activation_gradient(Activation activation, Packet g, Packet v) {
#define SPOOL_CASE(name, value, reads, gradient) \
  if (activation == Activation::name) return gradient;
  SPOOL_ACTIVATIONS(SPOOL_CASE)
#undef SPOOL_CASE
  return g;
}

}  // namespace spool::cpu::SPOOL_ISA

// The functions of a message (gnnops/_compiler/expr/operations.py) on a CPU, over whole vectors.
//
// Each holds for every argument, infinities and NaN included, to a few units in the last place beyond what rounding
// the argument would cost. A result below the smallest normal number may be 0, as on a GPU. Results are opaque, so
// that their last product is never fused with a sum in the message.

// These functions are long chains of dependent steps. On x86, g++ interleaves those of several cells only if asked,
// which made messages 10 to 30% faster. Before version 12 the pragma would also drop the command line's options.
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

namespace math {

constexpr bool SINGLE = sizeof(real) == 4;
constexpr int MANTISSA = SINGLE ? 23 : 52, BIAS = SINGLE ? 127 : 1023;
typedef Vector<Choose<SINGLE, unsigned, unsigned long long>::type> Word;

constexpr real SMALLEST_NORMAL = SINGLE ? 0x1p-126 : 0x1p-1022;
// e^x is normal and finite between these.
constexpr real LEAST_EXPONENT = SINGLE ? -87.33654 : -708.396418532264;
constexpr real MOST_EXPONENT = SINGLE ? 88.72283 : 709.782712893384;
// Adding this rounds to an integer, which is then in the low bits.
constexpr real ROUNDER = real(3LL << (MANTISSA - 1));
constexpr real LN2_HIGH = 0.693145751953125, LN2_LOW = 1.4286068203094173e-06;

constexpr double FACTORIAL[] = {1, 1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800, 39916800, 479001600,
                                6227020800, 87178291200, 1307674368000, 20922789888000, 355687428096000};

// The sum of coefficient(k) * x^k for k below N.
template <int N, class F>
INLINE Cell polynomial(Cell x, F coefficient) {
  Cell sum = splat(coefficient(N - 1));
  each<N - 1>([&](int k) { sum = sum * x + real(coefficient(N - 2 - k)); });
  return sum;
}

// NaN stays NaN.
INLINE Cell clamp(Cell x, real low, real high) {
#if defined(__AVX__)
  // g++ would compare and blend. These give their second source where one is NaN.
  if constexpr (SINGLE) asm("vmaxps %1, %2, %0" : "=v"(x) : "v"(x), "v"(splat(low)));
  else asm("vmaxpd %1, %2, %0" : "=v"(x) : "v"(x), "v"(splat(low)));
  if constexpr (SINGLE) asm("vminps %1, %2, %0" : "=v"(x) : "v"(x), "v"(splat(high)));
  else asm("vminpd %1, %2, %0" : "=v"(x) : "v"(x), "v"(splat(high)));
  return x;
#else
  x = splat(low) > x ? splat(low) : x;
  return splat(high) < x ? splat(high) : x;
#endif
}

INLINE Word sign_bit(Cell x) { return (Word)x & (Word)splat(-0.0); }
INLINE Cell absolute(Cell x) { return (Cell)((Word)x ^ sign_bit(x)); }
INLINE Cell with_sign(Cell magnitude, Cell of) { return (Cell)((Word)magnitude | sign_bit(of)); }

// The fit of e^x with the least relative error, 9e-08, for |x| <= ln(2) / 2.
constexpr double SINGLE_EXP[] = {1, 0.999999707, 0.499991483, 0.166676376, 0.0418980987, 0.00829028375};

// x = n ln 2 + rest, with n an integer and |rest| <= ln(2) / 2.
struct Octaves {
  Word exponent;  // n + bias, in the place of a number's exponent
  Cell rest;

  INLINE Octaves(Cell x, int bias) {
    const Cell rounded = opaque(x * real(1.4426950408889634) + (ROUNDER + bias));
    const Cell n = rounded - (ROUNDER + bias);
    exponent = (Word)rounded << MANTISSA;
    rest = x - n * LN2_HIGH - n * LN2_LOW;
  }
  INLINE Cell exp_of_rest() const {
    return polynomial<SINGLE ? 6 : 14>(rest, [](int k) { return SINGLE ? SINGLE_EXP[k] : 1 / FACTORIAL[k]; });
  }
};

INLINE Cell exp(Cell x) {
  const Octaves parts(x, 0);
  const Cell y = (Cell)((Word)parts.exp_of_rest() + parts.exponent);
  return x <= splat(MOST_EXPONENT) ? (x < splat(LEAST_EXPONENT) ? splat(0) : y) : x + infinity();
}

// e^x for x <= 0, in fewer steps.
INLINE Cell decay(Cell x) {
  const Octaves parts(x, BIAS);
  return x < splat(LEAST_EXPONENT) ? splat(0) : parts.exp_of_rest() * (Cell)parts.exponent;
}

INLINE Cell expm1(Cell x) {
  // Half of 2^n, since 2^n itself overflows just before the result does.
  const Octaves parts(clamp(x, -50, MOST_EXPONENT + real(0.2)), BIAS - 1);
  const Cell half = (Cell)parts.exponent;
  const Cell small = parts.rest * polynomial<SINGLE ? 7 : 13>(parts.rest, [](int k) { return 1 / FACTORIAL[k + 1]; });
  return half == splat(0.5) ? small : product(half * small + (half - real(0.5)), splat(2));
}

INLINE Cell sigmoid(Cell x) {
  // At the upper bound 2^n is infinite, which makes the result 0.
  const Octaves parts(-clamp(x, -MOST_EXPONENT, 50), BIAS);
  return 1 / (parts.exp_of_rest() * (Cell)parts.exponent + 1);
}

INLINE Cell tanh(Cell x) {
  const Cell grown = expm1(2 * clamp(absolute(x), 0, 20));
  return with_sign(grown / (grown + 2), x);
}

// log((1 + s) / (1 - s)), from the first N terms of its series.
template <int N>
INLINE Cell log_of_ratio(Cell s) {
  return s * polynomial<N>(s * s, [](int k) { return 2.0 / (2 * k + 1); });
}

// x = 2^n m, with m between the square roots of 1/2 and of 2.
struct Binade {
  Cell n, log_of_m;

  INLINE explicit Binade(Cell x) {
    const auto subnormal = x < splat(SMALLEST_NORMAL);
    const Word bits = (Word)(subnormal ? x * real(1LL << MANTISSA) : x);
    const Word biased = (bits + ((Word)splat(1) - (Word)splat(0.7071067811865476))) >> MANTISSA;
    const Cell m = (Cell)(bits - (biased << MANTISSA) + (Word)splat(1));
    n = (Cell)(biased + (Word)splat(ROUNDER)) - (subnormal ? splat(ROUNDER + BIAS + MANTISSA) : splat(ROUNDER + BIAS));
    log_of_m = log_of_ratio<SINGLE ? 5 : 11>((m - 1) / (m + 1));
  }
};

INLINE Cell log(Cell x) {
  const Binade parts(x);
  const Cell y = parts.n * LN2_HIGH + (parts.n * LN2_LOW + parts.log_of_m);
  const Cell special = x == splat(0) ? splat(-infinity()) : x < splat(0) ? splat(__builtin_nan("")) : x;
  return ((x > splat(0)) & (x < splat(infinity()))) ? y : special;
}

INLINE Cell log1p(Cell x) {
  const Cell sum = x + 1;
  const Cell lost = (x - (sum - 1)) / sum;  // the share of the sum that rounding took
  return log(sum) + (lost == lost ? lost : splat(0));
}

INLINE Cell softplus(Cell x) {
  const Cell u = decay(-absolute(x));
  return opaque((x > splat(0) ? x : splat(0)) + log_of_ratio<SINGLE ? 7 : 17>(u / (u + 2)));
}

INLINE Cell sqrt(Cell x) {
#if defined(__AVX__)
  if constexpr (SINGLE) asm("vsqrtps %1, %0" : "=v"(x) : "v"(x));
  else asm("vsqrtpd %1, %0" : "=v"(x) : "v"(x));
#else
  each<LANES>([&](int lane) { x[lane] = SINGLE ? __builtin_sqrtf(x[lane]) : __builtin_sqrt(x[lane]); });
#endif
  return x;
}

INLINE Cell rsqrt(Cell x) { return 1 / sqrt(x); }

INLINE Index is_integer(Cell magnitude) {
  constexpr real WHOLE = real(1LL << MANTISSA);  // no larger number has a fraction
  return (magnitude >= splat(WHOLE)) | (opaque(magnitude + WHOLE) - WHOLE == magnitude);
}

// e^(b log x). Rounding that product would cost many digits where it is large, so the rounding error is put back.
INLINE Cell power_of_positive(Cell x, Cell b) {
  const Binade parts(x);
  const Cell exponent = product(b, log(x)), y = exp(exponent);
  const Cell exact = opaque(parts.n * LN2_HIGH), rest = parts.n * LN2_LOW + parts.log_of_m;
  const Cell error = b * rest + opaque(b * exact - exponent);
  return absolute(exponent) < splat(MOST_EXPONENT - 1) ? y * error + y : y;
}

INLINE Cell power(Cell a, Cell b) {
  const Cell base = absolute(a);
  const Index whole = is_integer(absolute(b)), odd = whole & ~is_integer(absolute(b) * real(0.5));
  const Cell magnitude = (base == splat(1)) & (b == b) ? splat(1) : power_of_positive(base, b);
  const Index complex = (a < splat(0)) & (a > splat(-infinity())) & ~whole;
  const Cell y = complex ? splat(__builtin_nan("")) : odd ? with_sign(magnitude, a) : magnitude;
  return (b == splat(0)) | (a == splat(1)) ? splat(1) : y;
}

// Past this size a multiple of pi / 2 cannot be taken off exactly, and the C library does it lane by lane.
constexpr real LARGEST_ANGLE = SINGLE ? 8192 : 1048576;

template <bool COSINE>
__attribute__((noinline, cold)) Cell wave_of_large(Cell x, Cell y) {
  for (int lane = 0; lane < LANES; ++lane)
    if (__builtin_fabs(x[lane]) > LARGEST_ANGLE) y[lane] = COSINE ? __builtin_cos(x[lane]) : __builtin_sin(x[lane]);
  return y;
}

template <bool COSINE>
INLINE Cell wave(Cell x) {
  // pi / 2 in parts so short that their products with n are exact.
  constexpr double SINGLE_PARTS[] = {0x1.92p+0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68c234c4c6629p-39};
  constexpr double DOUBLE_PARTS[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
  const Cell rounded = opaque(x * real(0.6366197723675814) + ROUNDER);
  const Cell n = rounded - ROUNDER;
  Cell rest = x;
  each<4>([&](int k) { rest -= n * real(SINGLE ? SINGLE_PARTS[k] : DOUBLE_PARTS[k]); });
  const Cell square = -rest * rest;
  const Cell sine = rest * polynomial<SINGLE ? 5 : 9>(square, [](int k) { return 1 / FACTORIAL[2 * k + 1]; });
  const Cell cosine = polynomial<SINGLE ? 5 : 9>(square, [](int k) { return 1 / FACTORIAL[2 * k]; });
  const Word quadrant = (Word)rounded + int(COSINE);
  const Cell y = (Cell)((Word)((quadrant & 1) == 0 ? sine : cosine) ^ (quadrant & 2) << (8 * sizeof(real) - 2));
  return any_of(absolute(x) > splat(LARGEST_ANGLE)) ? wave_of_large<COSINE>(x, y) : y;
}

INLINE Cell sin(Cell x) { return wave<false>(x); }
INLINE Cell cos(Cell x) { return wave<true>(x); }

// With t = 3 / (3 + z), erfc(z) e^(z^2) / t is smooth in 2t - 1. These are its Chebyshev fits, wherever erfc(z) is
// above 0 in float32 and in float64, with errors of 2e-9 and 4e-18.
constexpr double SINGLE_ERFC[] = {0.358002302,   0.29446482,      0.196742806,    0.103488878,     0.0398424255,
                                  0.00894548079, -0.000405639269, -0.00102585639, -0.000166558648, 0.000111343268};
constexpr double DOUBLE_ERFC[] = {
    0.35800230236277991,     0.29446481772329458,     0.19674278570136686,     0.10348908730018448,
    0.039842587095792067,    0.0089424115416444992,   -0.00040413887648748411, -0.001011354002618885,
    -0.0001827698873658798,  9.225929950313979e-05,   3.5853754667530714e-05,  -1.0132799160852593e-05,
    -5.8231820589910162e-06, 1.5832737856489772e-06,  9.2081572515516501e-07,  -3.3320398123455664e-07,
    -1.3420403387303203e-07, 7.7788192039337656e-08,  1.3386854107875958e-08,  -1.632095304869856e-08,
    8.3125872163700084e-10,  2.1455096776549279e-09,  -5.4389816891463499e-10};

INLINE Cell erfc(Cell x) {
  const Cell t = 3 / (3 + absolute(x));
  const Cell fit = polynomial<SINGLE ? 10 : 23>(2 * t - 1, [](int k) { return SINGLE ? SINGLE_ERFC[k] : DOUBLE_ERFC[k]; });
  const Cell tail = product(decay(-product(x, x)), t * fit);
  return x < splat(0) ? 2 - tail : tail;
}

INLINE Cell erf(Cell x) {
  const auto term = [](int k) { return 1.1283791670955126 / (FACTORIAL[k] * (2 * k + 1)); };
  const Cell near_zero = x * polynomial<SINGLE ? 6 : 12>(-x * x, term);
  return absolute(x) < splat(0.5) ? near_zero : with_sign(1 - erfc(absolute(x)), x);
}

}  // namespace math

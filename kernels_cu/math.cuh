// The functions of a message (gnnops/_compiler/expr/operations.py) on a GPU, where CUDA has nearly all of them.
namespace math {

INLINE Cell absolute(Cell x) { return ::fabs(x); }
INLINE Cell exp(Cell x) { return ::exp(x); }
INLINE Cell decay(Cell x) { return ::exp(x); }
INLINE Cell expm1(Cell x) { return ::expm1(x); }
INLINE Cell log(Cell x) { return ::log(x); }
INLINE Cell log1p(Cell x) { return ::log1p(x); }
INLINE Cell sqrt(Cell x) { return ::sqrt(x); }
INLINE Cell rsqrt(Cell x) { return ::rsqrt(x); }
INLINE Cell power(Cell a, Cell b) { return ::pow(a, b); }
INLINE Cell sin(Cell x) { return ::sin(x); }
INLINE Cell cos(Cell x) { return ::cos(x); }
INLINE Cell tanh(Cell x) { return ::tanh(x); }
INLINE Cell erf(Cell x) { return ::erf(x); }
INLINE Cell erfc(Cell x) { return ::erfc(x); }
// An IEEE division has a branch, and would be half of a gated sum's instructions.
INLINE float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
INLINE double sigmoid(double x) { return 1 / (1 + ::exp(-x)); }
INLINE Cell softplus(Cell x) { return (x > 0 ? x : 0) + ::log1p(::exp(-::fabs(x))); }

}  // namespace math

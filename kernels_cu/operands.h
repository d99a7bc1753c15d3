// Each operator's operands: its inputs, its outputs and its scalars, in the order that the Python class names them.
// T is the storage type and `real` its accumulator. HAS_<NAME> says which are present; the others are null.

#define DEGREE_OPERANDS(X) X(int*, count)

#define REDUCE_OPERANDS(X)                                                                                    \
  X(const T*, x) X(const real*, weight) X(const T*, edge_x) X(const real*, self_weight) X(const int*, winner) \
  X(T*, out) X(int*, arg)

#define EDGE_MAP_OPERANDS(X) \
  X(const T*, src_x) X(const T*, dst_x) X(const T*, edge_x) X(const int*, winner) X(void*, out)

#define SOFTMAX_OPERANDS(X) X(const T*, scores) X(T*, out) X(real*, top) X(real*, mass)

#define DROPOUT_OPERANDS(X) \
  X(const T*, x) X(const unsigned*, seed) X(T*, out) X(unsigned char*, mask) X(real, threshold) X(real, boost)

// GAT's q and k are scores, of type `real`; the others' are features.
#define ATTENTION_INPUTS(X)                                                                      \
  X(const void*, q) X(const void*, k) X(const T*, v) X(const real*, att) X(const T*, edge_x)     \
  X(const real*, edge_score) X(const unsigned*, seed)
#define ATTENTION_SCALARS(X) X(real, factor) X(real, threshold) X(real, boost)

#define ATTENTION_OPERANDS(X) \
  ATTENTION_INPUTS(X) X(T*, out) X(real*, stats) X(T*, tilt) X(real*, attention) ATTENTION_SCALARS(X)

#define ATTENTION_BACKWARD_OPERANDS(X)                                                                        \
  ATTENTION_INPUTS(X) X(const T*, out) X(const real*, stats) X(const T*, tilt) X(const T*, g)                 \
  X(const real*, g_attention) X(const real*, offset) X(void*, d_q) X(void*, d_k) X(T*, d_v) X(real*, d_att)   \
  X(T*, d_edge_x) X(real*, d_edge_score) X(real*, packed) ATTENTION_SCALARS(X)

// Turns the caller's points into the float64 ones that are searched: wrapped into their cell, or of length 1.
constexpr double HUGE_DISTANCE = 1e308, LARGEST_COORDINATE = 1e150;  // so that no squared distance overflows

template <class T> INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T greater(T a, T b) { return a > b ? a : b; }
INLINE long long divide_up(long long a, long long b) { return (a + b - 1) / b; }
INLINE long long dims_of(const Job& job) { return FIXED_DIMS ? FIXED_DIMS : job.dims; }
INLINE void fail(const Job& job, int failure) { raise_to(job.status + FAILURE, failure); }

struct Vector {
  double at[3];
  INLINE double dot(const Vector& b) const {
    return product(at[0], b.at[0]) + product(at[1], b.at[1]) + product(at[2], b.at[2]);
  }
};

struct Matrix {
  Vector row[3];
  INLINE Vector times(const Vector& v) const { return {{row[0].dot(v), row[1].dot(v), row[2].dot(v)}}; }

  // v @ matrix
  INLINE Vector combine(const Vector& v) const {
    Vector sum;
    UNROLLED for (int a = 0; a < 3; ++a) sum.at[a] = v.dot({{row[0].at[a], row[1].at[a], row[2].at[a]}});
    return sum;
  }
};

// A cell, and a basis of short vectors for the same lattice. However skewed the cell, a box of images in that basis
// is not much larger than the ball inside it. Rows of axes that are not periodic are 0.
struct Lattice {
  Matrix cell;
  Matrix steps;    // the short vectors, as whole multiples of the cell's
  Matrix dual;     // gives a point's coordinates in the short basis
  Vector density;  // planes of the lattice in a unit of length, along each short vector
  double axes;     // how many are periodic
  double volume;   // or area, or length
  double reach;    // half the sum of the short vectors' lengths: every point is this near to a lattice point
};
static_assert(sizeof(Lattice) == 8 * LATTICE_WORDS, "launch.py allocates these");

INLINE Lattice& lattice_of(const Job& job, int group) { return ((Lattice*)job.lattices)[job.cells > 1 ? group : 0]; }

// Fills in the inverse of the rows' inner products, with 1 in place of a zero row's, and returns their determinant.
INLINE double invert_products(const Matrix& rows, Matrix& inverse) {
  Matrix products;
  for (int a = 0; a < 3; ++a) {
    products.row[a] = rows.times(rows.row[a]);
    if (products.row[a].at[a] == 0) products.row[a].at[a] = 1;
  }
  for (int a = 0; a < 3; ++a) {
    const double *u = products.row[(a + 1) % 3].at, *v = products.row[(a + 2) % 3].at;
    for (int b = 0; b < 3; ++b)
      inverse.row[a].at[b] = product(u[(b + 1) % 3], v[(b + 2) % 3]) - product(u[(b + 2) % 3], v[(b + 1) % 3]);
  }
  const double determinant = products.row[0].dot(inverse.row[0]);
  for (int entry = 0; entry < 9; ++entry) inverse.row[entry / 3].at[entry % 3] /= determinant;
  return determinant;
}

// Shortens one of the vectors by multiples of the other two. Returns false if none gets shorter.
INLINE bool shorten(Lattice& lattice, Matrix& basis) {
  for (int a = 0; a < 3; ++a) {
    const int b = (a + 1) % 3, c = (a + 2) % 3;
    const Vector overlap = basis.times(basis.row[a]);
    const auto nearest_multiple = [&](int other) {
      return overlap.at[other] ? floor(0.5 - overlap.at[other] / basis.row[other].dot(basis.row[other])) : 0;
    };
    const double tries[6][2] = {{nearest_multiple(b), 0}, {0, nearest_multiple(c)}, {1, 1}, {1, -1}, {-1, 1}, {-1, -1}};
    for (const auto& multiples : tries) {
      Vector weights;
      weights.at[a] = 1, weights.at[b] = multiples[0], weights.at[c] = multiples[1];
      const Vector step = lattice.steps.combine(weights), shorter = lattice.cell.combine(step);
      if (shorter.dot(shorter) < 0.99 * overlap.at[a]) {
        lattice.steps.row[a] = step, basis.row[a] = shorter;
        return true;
      }
    }
  }
  return false;
}

STEP(reduce_cells) {
  for_items(job, job.cells, [&](long long index) {
    Lattice lattice = {};
    double upright = 1;  // the squared volume, if the vectors were at right angles
    for (int a = 0; a < 3; ++a) {
      if (!(job.pbc ? job.pbc[3 * index + a] : job.axes >> a & 1)) continue;
      lattice.cell.row[a] = ((const Vector*)job.cell)[3 * index + a];
      lattice.steps.row[a].at[a] = 1;
      upright *= lattice.cell.row[a].dot(lattice.cell.row[a]);
      lattice.axes += 1;
    }
    Matrix basis = lattice.cell, inverse;
    if (!(upright > 0 && invert_products(basis, inverse) > FLATNESS * FLATNESS * upright)) return fail(job, FLAT_CELL);
    while (shorten(lattice, basis)) {}
    lattice.volume = sqrt(invert_products(basis, inverse));
    for (int a = 0; a < 3; ++a) {
      lattice.dual.row[a] = basis.combine(inverse.row[a]);
      lattice.density.at[a] = sqrt(lattice.dual.row[a].dot(lattice.dual.row[a]));
      lattice.reach += sqrt(basis.row[a].dot(basis.row[a])) / 2;
    }
    lattice_of(job, index) = lattice;
  });
}

INLINE void wrap(const Job& job, const Lattice& lattice, Vector& point, int* wraps) {
  Vector cells = lattice.dual.times(point);
  for (double& count : cells.at) count = floor(count);
  const Vector shift = lattice.steps.combine(cells), offset = lattice.cell.combine(shift);
  for (int a = 0; a < 3; ++a) {
    if (!(fabs(shift.at[a]) < 1 << 29)) return fail(job, FAR_POINT);
    wraps[a] = shift.at[a];
    if (wraps[a]) raise_to(job.status + ANY_WRAPPED, 1);
    point.at[a] -= offset.at[a];
  }
}

// The last coordinate is an extra one. A zero vector points along it, and so is at right angles to any other.
INLINE void normalise(double* point, long long width) {
  double length = 0;
  for (long long a = 0; a < width; ++a) length += product(point[a], point[a]);
  length = sqrt(length);
  for (long long a = 0; a < width && length > 0; ++a) point[a] /= length;
  point[width] = length == 0;
}

// The sources come first in `points`, and then the queries, if those are other points.
STEP(place_points) {
  if (job.status[FAILURE]) return;
  const long long width = dims_of(job) - job.cosine;
  for_items(job, job.first_query + job.queries, [&](long long item) {
    const bool is_query = item >= job.sources;
    const long long first = is_query ? job.sources : 0, at = item - first;
    const long long row = (is_query ? job.query_order : job.order)[at];
    const int group = job.groups ? (is_query ? job.query_groups : job.groups)[at] : 0;
    if (group < 0) return fail(job, BAD_GROUP);
    const void* const given = is_query ? job.query : job.pos;
    double* const point = job.points + (first + row) * dims_of(job);
    for (long long a = 0; a < width; ++a) {
      point[a] = job.doubles ? ((const double*)given)[row * width + a] : ((const float*)given)[row * width + a];
      if (!(fabs(point[a]) < LARGEST_COORDINATE)) return fail(job, is_query ? BAD_QUERY : BAD_POINT);
    }
    if (PERIODIC) wrap(job, lattice_of(job, group), *(Vector*)point, job.wraps + 3 * (first + row));
    else if (job.cosine) normalise(point, width);
  });
}

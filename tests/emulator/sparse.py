"""`cupyx.scipy.sparse`: COO and CSR matrices as holders of device arrays, converted through SciPy."""

import numpy as np
import scipy.sparse

from .arrays import ndarray, upload


class spmatrix:
    __module__ = "cupyx.scipy.sparse"
    ndim = 2

    def __init__(self, arg1, shape=None, dtype=None):
        host = getattr(scipy.sparse, f"{self.format}_matrix")(_on_host(arg1), shape=shape, dtype=dtype)
        if host.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        self.shape, self.data = host.shape, upload(host.data)
        for name in self._indices:
            setattr(self, name, upload(getattr(host, name).astype(np.int32)))

    @property
    def dtype(self):
        return self.data.dtype

    @property
    def nnz(self):
        return self.data.size

    def _host(self):
        data, indices = self.data._host.copy(), [getattr(self, name)._host.copy() for name in self._indices]
        if self.format == "coo":
            return scipy.sparse.coo_matrix((data, tuple(indices)), self.shape)
        return scipy.sparse.csr_matrix((data, *indices), self.shape)

    def get(self):
        self.data._read("get")
        return self._host()

    def tocoo(self, copy=False):
        return self if self.format == "coo" and not copy else coo_matrix(self)

    def tocsr(self, copy=False):
        return self if self.format == "csr" and not copy else csr_matrix(self)

    def toarray(self):
        return upload(self._host().toarray())


def _on_host(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a sparse matrix on the device is built from device arrays")
    if isinstance(value, tuple):
        return tuple(map(_on_host, value))
    if isinstance(value, ndarray):
        return value._host
    return value._host() if issparse(value) else value


class coo_matrix(spmatrix):
    __module__ = "cupyx.scipy.sparse"
    format, _indices = "coo", ("row", "col")


class csr_matrix(spmatrix):
    __module__ = "cupyx.scipy.sparse"
    format, _indices = "csr", ("indices", "indptr")


def issparse(x):
    return isinstance(x, spmatrix)

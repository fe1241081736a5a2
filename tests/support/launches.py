"""Kernels that several runtime tests share, so that each device compiles them once."""

from shoal import Array, f32, global_id, i32, kernel


@kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]):
    i = global_id()
    y[i] = a * x[i] + y[i]


@kernel
def bump(x: Array[i32], by: i32 = 1):
    x[global_id()] += by


def compilations(of):
    return of._cache.compilations

// The benchmark's CUDA peers. Each job takes its arrays, inputs first, and sizes. Without scratch it only reports
// how much it needs, as CUB does.

#include <cub/cub.cuh>
#include <cuda/std/functional>
#include <thrust/binary_search.h>
#include <thrust/execution_policy.h>

using u32 = unsigned;
using u64 = unsigned long long;
using Plus = cuda::std::plus<>;

#define JOB(name) extern "C" int name(void* scratch, size_t& bytes, void** a, int n, int m)
#define AS(type, k) static_cast<type*>(a[k])

extern "C" int allocate(void** at, size_t size) { return cudaMalloc(at, size); }
extern "C" int release(void* at) { return cudaFree(at); }
extern "C" int transfer(void* to, void* from, size_t size) { return cudaMemcpy(to, from, size, cudaMemcpyDefault); }
extern "C" int finish() { return cudaDeviceSynchronize(); }
extern "C" const char* explain(int error) { return cudaGetErrorString(cudaError_t(error)); }

__global__ void saxpy_kernel(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

__global__ void stencil_kernel(const float* u, float* out, int rows, int columns) {
  int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x, at = i * columns + j;
  if (0 < i && i < rows - 1 && 0 < j && j < columns - 1)
    out[at] = 0.2f * (u[at] + u[at - columns] + u[at + columns] + u[at - 1] + u[at + 1]);
}

struct Square {
  __device__ float operator()(float v) const { return v * v; }
};
struct IsOdd {
  __device__ bool operator()(u32 v) const { return v & 1; }
};
struct Less {
  __device__ bool operator()(u32 a, u32 b) const { return a < b; }
};
struct Affine {
  u32 scale, shift;
};
struct Compose {
  __device__ Affine operator()(Affine f, Affine g) const { return {f.scale * g.scale, f.shift * g.scale + g.shift}; }
};

JOB(copy) { return scratch ? cudaMemcpyAsync(a[1], a[0], size_t(n) * 4, cudaMemcpyDeviceToDevice) : 0; }

JOB(saxpy) {
  if (scratch) saxpy_kernel<<<(n + 255) / 256, 256>>>(2.0f, AS(float, 0), AS(float, 1), n);
  return cudaGetLastError();
}

JOB(stencil) {
  if (scratch) stencil_kernel<<<dim3((m + 31) / 32, (n + 7) / 8), dim3(32, 8)>>>(AS(float, 0), AS(float, 1), n, m);
  return cudaGetLastError();
}

JOB(reduce) { return cub::DeviceReduce::Sum(scratch, bytes, AS(u32, 0), AS(u32, 1), n); }

JOB(transform_reduce) {
  return cub::DeviceReduce::TransformReduce(scratch, bytes, AS(float, 0), AS(float, 1), n, Plus{}, Square{}, 0.0f);
}

JOB(inclusive_scan) { return cub::DeviceScan::InclusiveSum(scratch, bytes, AS(u32, 0), AS(u32, 1), n); }

JOB(affine_scan) { return cub::DeviceScan::InclusiveScan(scratch, bytes, AS(Affine, 0), AS(Affine, 1), Compose{}, n); }

JOB(copy_if) { return cub::DeviceSelect::If(scratch, bytes, AS(u32, 0), AS(u32, 1), AS(int, 2), n, IsOdd{}); }

JOB(reduce_by_key) {
  return cub::DeviceReduce::ReduceByKey(
      scratch, bytes, AS(u32, 0), AS(u32, 2), AS(u32, 1), AS(u32, 3), AS(int, 4), Plus{}, n);
}

JOB(histogram) { return cub::DeviceHistogram::HistogramEven(scratch, bytes, AS(int, 0), AS(int, 1), 257, 0, 256, n); }

JOB(segmented_reduce) {
  return cub::DeviceSegmentedReduce::Sum(scratch, bytes, AS(u32, 0), AS(u32, 2), m, AS(int, 1), AS(int, 1) + 1);
}

JOB(sort) { return cub::DeviceRadixSort::SortKeys(scratch, bytes, AS(u32, 0), AS(u32, 1), n); }

JOB(sort_u64) { return cub::DeviceRadixSort::SortKeys(scratch, bytes, AS(u64, 0), AS(u64, 1), n); }

JOB(sort_by_key) {
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, AS(u32, 0), AS(u32, 2), AS(u32, 1), AS(u32, 3), n);
}

JOB(merge_sort) { return cub::DeviceMergeSort::StableSortKeysCopy(scratch, bytes, AS(u32, 0), AS(u32, 1), n, Less{}); }

JOB(merge) { return cub::DeviceMerge::MergeKeys(scratch, bytes, AS(u32, 0), n, AS(u32, 1), m, AS(u32, 2)); }

JOB(segmented_sort) {
  return cub::DeviceSegmentedSort::StableSortKeys(
      scratch, bytes, AS(u32, 0), AS(u32, 2), n, m, AS(int, 1), AS(int, 1) + 1);
}

JOB(lower_bound) {
  if (scratch)
    thrust::lower_bound(thrust::cuda::par_nosync, AS(u32, 0), AS(u32, 0) + n, AS(u32, 1), AS(u32, 1) + m, AS(int, 2));
  return cudaGetLastError();
}

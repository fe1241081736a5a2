// The kernels of naive_jobs.py, as a newcomer writes them in CUDA. Each is given its arrays, then the launch's shape.

#define ALONG_X (int)(blockIdx.x * blockDim.x + threadIdx.x)
#define ALONG_Y (int)(blockIdx.y * blockDim.y + threadIdx.y)

extern "C" {

__global__ void leaky_relu(const float* x, float* out, int n) {
    int i = ALONG_X;
    if (i < n) out[i] = x[i] > 1.5f ? x[i] : 0.01f * x[i];
}

__global__ void gelu(const float* x, float* out, int n) {
    int i = ALONG_X;
    if (i >= n) return;
    float v = x[i];
    out[i] = 0.5f * v * (1 + tanhf(0.7978846f * (v + 0.044715f * v * v * v)));
}

__global__ void harmonics(const float* x, float* out, int n) {
    int i = ALONG_X;
    if (i >= n) return;
    float total = 0;
    for (int k = 1; k < 9; k++) total += sinf(k * x[i]) * expf(-0.1f * k * x[i]);
    out[i] = total;
}

__global__ void black_scholes(const float* spot, const float* strike, float* out, int n) {
    int i = ALONG_X;
    if (i >= n) return;
    float d1 = (logf(spot[i] / strike[i]) + 0.065f) / 0.3f, d2 = d1 - 0.3f;
    out[i] = 0.5f * (spot[i] * erfcf(-0.70710678f * d1) - 0.98f * strike[i] * erfcf(-0.70710678f * d2));
}

__global__ void smooth(const float* x, const float* taps, float* out, int n) {
    int i = ALONG_X;
    if (i >= n) return;
    float total = 0;
    for (int k = 0; k < 9; k++) total += taps[k] * x[i + k];
    out[i] = total;
}

__global__ void forces(const float* p, float* out, int n) {
    int i = ALONG_X;
    if (i >= n) return;
    float fx = 0, fy = 0, fz = 0;
    for (int j = 0; j < n; j++) {
        float dx = p[3 * j] - p[3 * i], dy = p[3 * j + 1] - p[3 * i + 1], dz = p[3 * j + 2] - p[3 * i + 2];
        float square = dx * dx + dy * dy + dz * dz + 0.01f;
        float scale = 1 / (square * sqrtf(square));
        fx += dx * scale, fy += dy * scale, fz += dz * scale;
    }
    out[3 * i] = fx, out[3 * i + 1] = fy, out[3 * i + 2] = fz;
}

__global__ void sparse_product(const int* starts, const int* columns, const float* x, float* out, int n) {
    int i = ALONG_X;
    if (i >= n) return;
    float total = 0;
    for (int k = starts[i]; k < starts[i + 1]; k++) total += x[columns[k]];
    out[i] = total;
}

__global__ void count_bins(const int* bins, int* out, int n) {
    int i = ALONG_X;
    if (i < n) atomicAdd(&out[bins[i]], 1);
}

__global__ void transpose(const float* a, float* out, int rows, int columns) {
    int i = ALONG_Y, j = ALONG_X;
    if (i < rows && j < columns) out[i * columns + j] = a[j * rows + i];
}

__global__ void product(const float* a, const float* b, float* out, int rows, int columns) {
    int i = ALONG_Y, j = ALONG_X;
    if (i >= rows || j >= columns) return;
    float total = 0;
    for (int k = 0; k < columns; k++) total += a[i * columns + k] * b[k * columns + j];
    out[i * columns + j] = total;
}

__global__ void blur(const float* a, float* out, int rows, int columns) {
    int i = ALONG_Y, j = ALONG_X;
    if (i >= rows || j >= columns) return;
    float total = 0;
    for (int di = -1; di < 2; di++)
        for (int dj = -1; dj < 2; dj++)
            total += a[min(max(i + di, 0), rows - 1) * columns + min(max(j + dj, 0), columns - 1)];
    out[i * columns + j] = total / 9;
}

__global__ void life(const unsigned char* cells, unsigned char* out, int rows, int columns) {
    int i = ALONG_Y, j = ALONG_X;
    if (i >= rows || j >= columns) return;
    int around = 0;
    for (int di = -1; di < 2; di++)
        for (int dj = -1; dj < 2; dj++) around += cells[(i + di + rows) % rows * columns + (j + dj + columns) % columns];
    out[i * columns + j] = around == 3 || (around == 4 && cells[i * columns + j] == 1);
}

__global__ void brighten(const unsigned char* image, unsigned char* out, int rows, int columns) {
    int i = ALONG_Y, j = ALONG_X;
    if (i >= rows || j >= columns) return;
    for (int c = 0; c < 3; c++) out[(i * columns + j) * 3 + c] = min(image[(i * columns + j) * 3 + c] + 40, 255);
}

__global__ void collatz(const int* starts, int* out, int n) {
    int i = ALONG_X;
    if (i >= n) return;
    int value = starts[i], steps = 0;
    for (; value != 1; steps++) value = value & 1 ? 3 * value + 1 : value >> 1;
    out[i] = steps;
}

}

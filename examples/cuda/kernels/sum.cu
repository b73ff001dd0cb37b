#include <memory>
#include <stdexcept>

#include "kernels.h"

namespace {

constexpr int blocks = 32, threads = 256;

__global__ void add_up(const float* numbers, size_t count, float* total) {
  float own = 0;
  for (size_t i = blockIdx.x * threads + threadIdx.x; i < count; i += blocks * threads) {
    own += numbers[i];
  }
  atomicAdd(total, own);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

auto copy_to_card(const float* numbers, size_t count) {
  float* address = nullptr;
  check(cudaMalloc(&address, count * sizeof(float)));
  std::unique_ptr<float, cudaError_t (*)(void*)> copy(address, cudaFree);
  check(cudaMemcpy(address, numbers, count * sizeof(float), cudaMemcpyHostToDevice));
  return copy;
}

}  // namespace

float sum_on_card(const std::vector<float>& numbers) {
  float total = 0;
  auto input = copy_to_card(numbers.data(), numbers.size());
  auto output = copy_to_card(&total, 1);
  add_up<<<blocks, threads>>>(input.get(), numbers.size(), output.get());
  check(cudaGetLastError());
  check(cudaMemcpy(&total, output.get(), sizeof total, cudaMemcpyDeviceToHost));
  return total;
}

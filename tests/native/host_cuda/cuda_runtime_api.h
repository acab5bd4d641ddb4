// The CUDA runtime calls that the kernels' launchers make, done at once in host memory.
#pragma once

#include <cstdlib>
#include <cstring>

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorNoKernelImageForDevice };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrClusterLaunch,
  cudaDevAttrMaxSharedMemoryPerBlockOptin
};
enum {
  cudaMemcpyDeviceToHost,
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaLaunchAttributeClusterDimension
};

struct cudaFuncAttributes {
  int ptxVersion;
  size_t sharedSizeBytes;
};

struct HostStream {
  bool capturing;
};
using cudaStream_t = HostStream*;

inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }

// So small a device that small inputs reach every kind of launch. With NO_CLUSTERS, it is an older one.
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const int values[] = {2, !std::getenv("NO_CLUSTERS"), 48 << 10};
  return *value = values[attribute], cudaSuccess;
}
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* built, auto) {
  return *built = {90, 0}, cudaSuccess;
}
inline cudaError_t cudaFuncSetAttribute(auto, int, int) { return cudaSuccess; }

inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  return std::memset(to, byte, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int, cudaStream_t) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return stream->capturing ? cudaErrorInvalidConfiguration : cudaSuccess;
}
inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatus(stream->capturing), cudaSuccess;
}

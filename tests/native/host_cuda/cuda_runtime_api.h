// The CUDA runtime calls that the kernels' launchers make, done at once in host memory.
#pragma once

#include <cstring>

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorNoKernelImageForDevice };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum { cudaDevAttrMultiProcessorCount, cudaMemcpyDeviceToHost };

struct HostStream {
  bool capturing;
};
using cudaStream_t = HostStream*;

inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }

// So few processors that small inputs reach the launch shapes for both few rows and many.
inline cudaError_t cudaDeviceGetAttribute(int* processors, int, int) { return *processors = 2, cudaSuccess; }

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

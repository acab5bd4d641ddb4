// The DDP hook's passes, for mxops/ddp alone. A table describes the segments, with a row for each:
// the parameter's place in the bucket's list (-1 for an exact segment), the first value in that parameter and
// in the bucket, the number of values, and the first byte in the message.
#include "cpu/exchange.h"

#include "core/exchange.h"
#include "ops/common.h"

namespace mxops::ops::exchange {
namespace {

constexpr const char* kName = "ddp";

void check_bytes(const Tensor& messages, int64_t rank) {
  MXOPS_CHECK(messages.scalar_type() == at::kByte && messages.dim() == rank && messages.is_contiguous() &&
                  messages.size(-1) % 4 == 0 && messages.storage_offset() % 4 == 0,
              kName, "expected messages of whole words as contiguous ", rank, "-D uint8, got ",
              dtype_name(messages), " of shape ", messages.sizes());
}

cpu::Messages messages_of(const Tensor& received) {
  check_bytes(received, 2);
  return {received.const_data_ptr<uint8_t>(), received.size(0), received.size(1)};
}

bool within(int64_t first, int64_t count, int64_t size) {
  return first >= 0 && count >= 0 && count <= size - first;
}

// Without `residuals`, the segments serve only for decoding.
std::vector<cpu::Segment> read_table(const Tensor& table, const Tensor& bucket, int64_t message_bytes,
                                     std::optional<at::TensorList> residuals) {
  check_float(kName, "the bucket", bucket);
  MXOPS_CHECK(bucket.is_contiguous(), kName, "expected a contiguous bucket, got the strides ",
              bucket.strides());
  MXOPS_CHECK(table.is_cpu() && table.scalar_type() == at::kLong && table.dim() == 2 && table.size(1) == 5,
              kName, "expected a CPU table of int64 with 5 columns, got ", dtype_name(table), " of shape ",
              table.sizes());
  const auto rows = table.accessor<int64_t, 2>();
  std::vector<cpu::Segment> segments;
  for (int64_t i = 0; i < rows.size(0); ++i) {
    const int64_t slot = rows[i][0], first = rows[i][1];
    cpu::Segment segment{rows[i][2], rows[i][3], rows[i][4], slot < 0, nullptr};
    bool fits =
        within(segment.bucket_offset, segment.count, bucket.numel()) && segment.message_offset % 4 == 0;
    if (fits) {
      const int64_t blocks = ceil_div(segment.count, core::kBlockValues);
      const int64_t bytes =
          segment.exact ? segment.count * bucket.element_size() : blocks * sizeof(core::Block);
      fits = within(segment.message_offset, bytes, message_bytes);
    }
    if (fits && residuals && !segment.exact) {
      fits = slot < int64_t(residuals->size());
      if (fits) {
        const Tensor& residual = (*residuals)[slot];
        fits = residual.is_non_overlapping_and_dense() && within(first, segment.count, residual.numel());
        segment.residual = fits ? residual.mutable_data_ptr<float>() + first : nullptr;
      }
    }
    MXOPS_CHECK(fits, kName,
                "expected segments inside the bucket, the residuals and the message, got one outside in row ",
                i);
    segments.push_back(segment);
  }
  return segments;
}

// Returns how many values the threshold code sent.
int64_t encode_cpu(const Tensor& bucket, at::TensorList residuals, const Tensor& table, const Tensor& message,
                   double threshold, double loss_scale) {
  check_bytes(message, 1);
  const auto segments = read_table(table, bucket, message.numel(), residuals);
  int64_t sent = 0;
  cpu::launch(cpu::ExchangeEncode{kernel_dtype(bucket.scalar_type()),
                                  segments,
                                  bucket.const_data_ptr(),
                                  {},
                                  message.mutable_data_ptr<uint8_t>(),
                                  float(threshold),
                                  float(loss_scale),
                                  1,
                                  &sent});
  return sent;
}

// Encodes the sum over ranks, and leaves in the bucket what that decodes to. Returns whether it is finite.
bool merge_cpu(const Tensor& bucket, at::TensorList residuals, const Tensor& table, const Tensor& message,
               const Tensor& received, double loss_scale, int64_t divisor) {
  check_bytes(message, 1);
  const cpu::Messages theirs = messages_of(received);
  const int64_t room = theirs.count ? std::min(theirs.pitch, message.numel()) : message.numel();
  const auto segments = read_table(table, bucket, room, residuals);
  int64_t sent = 0;
  bool finite = true;
  cpu::launch(cpu::ExchangeEncode{kernel_dtype(bucket.scalar_type()), segments, bucket.const_data_ptr(),
                                  theirs, message.mutable_data_ptr<uint8_t>(), 0, float(loss_scale), divisor,
                                  &sent, bucket.mutable_data_ptr(), &finite});
  return finite;
}

bool decode_cpu(const Tensor& bucket, const Tensor& table, const Tensor& received, bool adaptive,
                int64_t divisor) {
  const cpu::Messages messages = messages_of(received);
  MXOPS_CHECK(messages.count > 0, kName, "expected at least one message, got none");
  const auto segments = read_table(table, bucket, messages.pitch, std::nullopt);
  bool finite = true;
  cpu::launch(cpu::ExchangeDecode{kernel_dtype(bucket.scalar_type()), segments, messages,
                                  bucket.mutable_data_ptr(), adaptive, divisor, &finite});
  return finite;
}

// Other devices go through host memory, which is slow but gives the same bits.

Tensor on_host(const Tensor& tensor) {
  return tensor.to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true);
}

template <class F>
auto with_host_copies(at::TensorList residuals, const Tensor& message, F f) {
  std::vector<Tensor> host_residuals;
  for (const Tensor& residual : residuals) host_residuals.push_back(on_host(residual));
  const Tensor host_message = on_host(message);
  const auto result = f(host_residuals, host_message);
  for (size_t i = 0; i < residuals.size(); ++i) residuals[i].copy_(host_residuals[i]);
  message.copy_(host_message);
  return result;
}

int64_t encode_staged(const Tensor& bucket, at::TensorList residuals, const Tensor& table,
                      const Tensor& message, double threshold, double loss_scale) {
  return with_host_copies(residuals, message, [&](at::TensorList host_residuals, const Tensor& host_message) {
    return encode_cpu(bucket.cpu(), host_residuals, table, host_message, threshold, loss_scale);
  });
}

bool merge_staged(const Tensor& bucket, at::TensorList residuals, const Tensor& table, const Tensor& message,
                  const Tensor& received, double loss_scale, int64_t divisor) {
  const Tensor host_bucket = on_host(bucket);
  const bool finite =
      with_host_copies(residuals, message, [&](at::TensorList host_residuals, const Tensor& host_message) {
        return merge_cpu(host_bucket, host_residuals, table, host_message, received.cpu(), loss_scale,
                         divisor);
      });
  bucket.copy_(host_bucket);
  return finite;
}

bool decode_staged(const Tensor& bucket, const Tensor& table, const Tensor& received, bool adaptive,
                   int64_t divisor) {
  const Tensor host_bucket = on_host(bucket);
  const bool finite = decode_cpu(host_bucket, table, received.cpu(), adaptive, divisor);
  bucket.copy_(host_bucket);
  return finite;
}

template <auto Cpu, auto Staged>
void define(torch::Library& m, const std::string& name, const char* signature) {
  m.def((name + signature).c_str());
  m.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(Cpu)));
  m.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(Staged)));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  define<encode_cpu, encode_staged>(
      m, "_exchange_encode",
      "(Tensor bucket, Tensor(a!)[] residuals, Tensor table, Tensor(b!) message, float threshold, "
      "float loss_scale) -> int");
  define<merge_cpu, merge_staged>(
      m, "_exchange_merge",
      "(Tensor(a!) bucket, Tensor(b!)[] residuals, Tensor table, Tensor(c!) message, Tensor received, "
      "float loss_scale, int divisor) -> bool");
  define<decode_cpu, decode_staged>(
      m, "_exchange_decode",
      "(Tensor(a!) bucket, Tensor table, Tensor received, bool adaptive, int divisor) -> bool");
}

}  // namespace mxops::ops::exchange

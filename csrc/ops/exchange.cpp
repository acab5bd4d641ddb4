// The DDP hook's passes, for mxops/ddp alone. A table describes the segments, with a row for each:
// the parameter's place in the bucket's list (-1 for an exact segment), the first value in that parameter and
// in the bucket, the number of values, and the first byte in the message.
#include "kernel/exchange.h"

#include "core/exchange.h"
#include "ops/common.h"

namespace mxops::ops::exchange {
namespace {

constexpr const char* kName = "ddp";

void check_bytes(const Tensor& messages, int64_t rank, const Tensor& bucket) {
  check_same_device(kName, "messages and the bucket", messages, bucket);
  MXOPS_CHECK(messages.scalar_type() == at::kByte && messages.dim() == rank && messages.is_contiguous() &&
                  messages.size(-1) % 4 == 0 && messages.storage_offset() % 4 == 0,
              kName, "expected messages of whole words as contiguous ", rank, "-D uint8, got ",
              dtype_name(messages), " of shape ", messages.sizes());
}

Messages messages_of(const Tensor& received, const Tensor& bucket) {
  check_bytes(received, 2, bucket);
  return {received.const_data_ptr<uint8_t>(), received.size(0), received.size(1)};
}

bool within(int64_t first, int64_t count, int64_t size) {
  return first >= 0 && count >= 0 && count <= size - first;
}

// Without `residuals`, the segments serve only for decoding.
std::vector<Segment> read_table(const Tensor& table, const Tensor& bucket, int64_t message_bytes,
                                std::optional<at::TensorList> residuals) {
  check_float(kName, "the bucket", bucket);
  MXOPS_CHECK(bucket.is_contiguous(), kName, "expected a contiguous bucket, got the strides ",
              bucket.strides());
  MXOPS_CHECK(table.is_cpu() && table.scalar_type() == at::kLong && table.dim() == 2 && table.size(1) == 5,
              kName, "expected a CPU table of int64 with 5 columns, got ", dtype_name(table), " of shape ",
              table.sizes());
  const auto rows = table.accessor<int64_t, 2>();
  std::vector<Segment> segments;
  for (int64_t i = 0; i < rows.size(0); ++i) {
    const int64_t slot = rows[i][0], first = rows[i][1];
    Segment segment{rows[i][2], rows[i][3], rows[i][4], slot < 0, nullptr};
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
        fits = residual.device() == bucket.device() && residual.is_non_overlapping_and_dense() &&
               within(first, segment.count, residual.numel());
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

ExchangeStatus* status_of(const Tensor& status, const Tensor& bucket) {
  check_same_device(kName, "the status and the bucket", status, bucket);
  MXOPS_CHECK(status.scalar_type() == at::kLong && status.nbytes() == sizeof(ExchangeStatus) &&
                  status.is_contiguous(),
              kName, "expected a status of two int64, got ", dtype_name(status), " of shape ",
              status.sizes());
  return static_cast<ExchangeStatus*>(status.mutable_data_ptr());
}

void encode_kernel(const Tensor& bucket, at::TensorList residuals, const Tensor& table, const Tensor& message,
                   double threshold, double loss_scale, const Tensor& status) {
  check_bytes(message, 1, bucket);
  const auto segments = read_table(table, bucket, message.numel(), residuals);
  launch(bucket, ExchangeEncode{kernel_dtype(bucket.scalar_type()), segments, bucket.const_data_ptr(),
                                Messages{}, message.mutable_data_ptr<uint8_t>(), float(threshold),
                                float(loss_scale), 1, status_of(status, bucket)});
}

// Encodes the sum over ranks, and leaves in the bucket what that decodes to.
void merge_kernel(const Tensor& bucket, at::TensorList residuals, const Tensor& table, const Tensor& message,
                  const Tensor& received, double loss_scale, int64_t divisor, const Tensor& status) {
  check_bytes(message, 1, bucket);
  const Messages theirs = messages_of(received, bucket);
  const int64_t room = theirs.count ? std::min(theirs.pitch, message.numel()) : message.numel();
  const auto segments = read_table(table, bucket, room, residuals);
  launch(bucket, ExchangeEncode{kernel_dtype(bucket.scalar_type()), segments, bucket.const_data_ptr(), theirs,
                                message.mutable_data_ptr<uint8_t>(), 0, float(loss_scale), divisor,
                                status_of(status, bucket), bucket.mutable_data_ptr()});
}

void decode_kernel(const Tensor& bucket, const Tensor& table, const Tensor& received, bool adaptive,
                   int64_t divisor, const Tensor& status) {
  const Messages messages = messages_of(received, bucket);
  MXOPS_CHECK(messages.count > 0, kName, "expected at least one message, got none");
  const auto segments = read_table(table, bucket, messages.pitch, std::nullopt);
  launch(bucket, ExchangeDecode{kernel_dtype(bucket.scalar_type()), segments, messages,
                                bucket.mutable_data_ptr(), adaptive, divisor, status_of(status, bucket)});
}

// Other devices go through host memory, which is slow but gives the same bits.
class HostCopies {
 public:
  Tensor of(const Tensor& tensor) {
    return pairs_.emplace_back(tensor, tensor.to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true))
        .second;
  }

  std::vector<Tensor> of(at::TensorList tensors) {
    std::vector<Tensor> copies;
    for (const Tensor& tensor : tensors) copies.push_back(of(tensor));
    return copies;
  }

  // A decoding on another thread may be setting the flag, so the status is only ever added to.
  Tensor of_status(const Tensor& status) {
    status_ = status;
    return report_ = status.new_zeros(status.sizes(), at::device(at::kCPU));
  }

  void write_back() const {
    for (const auto& [tensor, copy] : pairs_) tensor.copy_(copy);
    if (report_.any().item<bool>()) status_.add_(report_.to(status_.device()));
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> pairs_;
  Tensor status_, report_;
};

void encode_staged(const Tensor& bucket, at::TensorList residuals, const Tensor& table, const Tensor& message,
                   double threshold, double loss_scale, const Tensor& status) {
  HostCopies host;
  encode_kernel(bucket.cpu(), host.of(residuals), table, host.of(message), threshold, loss_scale,
                host.of_status(status));
  host.write_back();
}

void merge_staged(const Tensor& bucket, at::TensorList residuals, const Tensor& table, const Tensor& message,
                  const Tensor& received, double loss_scale, int64_t divisor, const Tensor& status) {
  HostCopies host;
  merge_kernel(host.of(bucket), host.of(residuals), table, host.of(message), received.cpu(), loss_scale,
               divisor, host.of_status(status));
  host.write_back();
}

void decode_staged(const Tensor& bucket, const Tensor& table, const Tensor& received, bool adaptive,
                   int64_t divisor, const Tensor& status) {
  HostCopies host;
  decode_kernel(host.of(bucket), table, received.cpu(), adaptive, divisor, host.of_status(status));
  host.write_back();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "_exchange_encode(Tensor bucket, Tensor(a!)[] residuals, Tensor table, Tensor(b!) message, "
      "float threshold, float loss_scale, Tensor(c!) status) -> ()");
  m.def(
      "_exchange_merge(Tensor(a!) bucket, Tensor(b!)[] residuals, Tensor table, Tensor(c!) message, "
      "Tensor received, float loss_scale, int divisor, Tensor(d!) status) -> ()");
  m.def(
      "_exchange_decode(Tensor(a!) bucket, Tensor table, Tensor received, bool adaptive, int divisor, "
      "Tensor(b!) status) -> ()");
  register_devices<encode_kernel, encode_staged>(m, "_exchange_encode");
  register_devices<merge_kernel, merge_staged>(m, "_exchange_merge");
  register_devices<decode_kernel, decode_staged>(m, "_exchange_decode");
}

}  // namespace mxops::ops::exchange

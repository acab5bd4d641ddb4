// The DDP hook's passes, for mxops/ddp alone. A table has a row for each segment, as in ddp/_layout.py.
#include "kernel/exchange.h"

#include "kernel/scaled_code.h"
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

Code code_of(int64_t number) {
  MXOPS_CHECK(0 <= number && number <= int(Code::scaled), kName, "expected one of three codes, got ", number);
  return Code(number);
}

// In the scaled code, a segment is whole rows.
ScaledMatrix matrix_of(const Segment& segment) {
  return {segment.count / segment.row_length, segment.row_length};
}

// Without `residuals`, the segments have none.
std::vector<Segment> read_table(const Tensor& table, const Tensor& bucket, Code code, int64_t message_bytes,
                                std::optional<at::TensorList> residuals) {
  check_float(kName, "the bucket", bucket);
  MXOPS_CHECK(bucket.is_contiguous(), kName, "expected a contiguous bucket, got the strides ",
              bucket.strides());
  MXOPS_CHECK(table.is_cpu() && table.scalar_type() == at::kLong && table.dim() == 2 && table.size(1) == 6,
              kName, "expected a CPU table of int64 with 6 columns, got ", dtype_name(table), " of shape ",
              table.sizes());
  const auto rows = table.accessor<int64_t, 2>();
  std::vector<Segment> segments;
  for (int64_t i = 0; i < rows.size(0); ++i) {
    const auto row = rows[i];
    const int64_t slot = row[0];
    Segment segment{row[2], row[3], row[4], slot < 0, nullptr, slot < 0 ? 0 : row[5], row[1]};
    bool fits = within(segment.bucket_offset, segment.count, bucket.numel()) && segment.count > 0 &&
                segment.message_offset % 4 == 0 && segment.first >= 0 && segment.row_length >= 0;
    const bool is_scaled = code == Code::scaled && !segment.exact;
    if (is_scaled) fits = fits && segment.row_length > 0 && segment.count % segment.row_length == 0;
    if (fits) {
      const int64_t bytes = segment.exact ? segment.count * bucket.element_size()
                            : is_scaled
                                ? matrix_of(segment).bytes()
                                : segment.blocks() * sizeof(core::Block) + 4 * ceil_div(segment.rows(), 32);
      fits = within(segment.message_offset, bytes, message_bytes);
    }
    if (fits && residuals && !segment.exact) {
      fits = slot < int64_t(residuals->size());
      if (fits) {
        const Tensor& residual = (*residuals)[slot];
        fits = residual.device() == bucket.device() && residual.is_non_overlapping_and_dense() &&
               within(segment.first, segment.count, residual.numel());
        segment.residual = fits ? residual.mutable_data_ptr<float>() + segment.first : nullptr;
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

// Takes out the segments that the scaled code's own kernels get.
std::vector<Segment> take_scaled(std::vector<Segment>& segments, Code code) {
  if (code != Code::scaled) return {};
  const auto rest = std::stable_partition(segments.begin(), segments.end(), std::mem_fn(&Segment::exact));
  std::vector<Segment> taken(rest, segments.end());
  segments.erase(rest, segments.end());
  return taken;
}

const void* values_of(const Segment& segment, const Tensor& bucket) {
  return static_cast<const char*>(bucket.const_data_ptr()) + segment.bucket_offset * bucket.element_size();
}

void decode_scaled(const Segment& segment, const Tensor& bucket, Messages messages, const OptionalTensor& own,
                   int64_t divisor) {
  messages.data += segment.message_offset;
  void* result =
      static_cast<char*>(bucket.mutable_data_ptr()) + segment.bucket_offset * bucket.element_size();
  launch(bucket, ScaledDecode{kernel_dtype(bucket.scalar_type()), matrix_of(segment), messages,
                              own ? values_of(segment, *own) : nullptr, divisor, result});
}

// With `received`, it encodes the sum over ranks, and leaves in the bucket what that decodes to.
void encode_kernel(const Tensor& bucket, at::TensorList residuals, const Tensor& table, const Tensor& message,
                   const OptionalTensor& received, int64_t code, double threshold, double reach,
                   const OptionalTensor& loss_scale, int64_t salt, int64_t divisor, const Tensor& status) {
  check_bytes(message, 1, bucket);
  if (loss_scale) check_same_device(kName, "the loss scale and the bucket", *loss_scale, bucket);
  MXOPS_CHECK(!loss_scale || loss_scale->numel() == 1, kName, "expected one loss scale, got ",
              loss_scale->sizes());
  const Coding coding{code_of(code), float(threshold), float(reach),
                      loss_scale ? loss_scale->const_data_ptr<float>() : nullptr};
  const Messages theirs = received ? messages_of(*received, bucket) : Messages{};
  const int64_t room = theirs.count ? std::min(theirs.pitch, message.numel()) : message.numel();
  auto segments = read_table(table, bucket, coding.code, room,
                             coding.code == Code::scaled ? std::nullopt : std::optional(residuals));
  // Its factors need the whole mean first. One segment's passes follow each other, to find it in the cache.
  for (const Segment& segment : take_scaled(segments, coding.code)) {
    uint8_t* bytes = message.mutable_data_ptr<uint8_t>();
    if (received) decode_scaled(segment, bucket, theirs, bucket, divisor);
    launch(bucket,
           ScaledEncode{kernel_dtype(bucket.scalar_type()), matrix_of(segment), values_of(segment, bucket),
                        core::rounding_seed(salt, segment.first), bytes + segment.message_offset});
    if (received) decode_scaled(segment, bucket, {bytes, 1, 0}, std::nullopt, 1);
  }
  launch(bucket, ExchangeEncode{kernel_dtype(bucket.scalar_type()), segments, bucket.const_data_ptr(), theirs,
                                message.mutable_data_ptr<uint8_t>(), coding, received ? divisor : 1,
                                status_of(status, bucket), received ? bucket.mutable_data_ptr() : nullptr});
}

void decode_kernel(const Tensor& bucket, const Tensor& table, const Tensor& received,
                   const OptionalTensor& own, int64_t code, int64_t divisor, const Tensor& status) {
  const Messages messages = messages_of(received, bucket);
  MXOPS_CHECK(messages.count > 0, kName, "expected at least one message, got none");
  MXOPS_CHECK(!own || (own->options().type_equal(bucket.options()) && own->device() == bucket.device() &&
                       own->sizes() == bucket.sizes() && own->is_contiguous()),
              kName, "expected this rank's values to be laid out like the bucket");
  auto segments = read_table(table, bucket, code_of(code), messages.pitch, std::nullopt);
  const std::vector<Segment> scaled = take_scaled(segments, code_of(code));
  const ExchangeDecode others{kernel_dtype(bucket.scalar_type()),
                              segments,
                              messages,
                              bucket.mutable_data_ptr(),
                              code_of(code),
                              divisor,
                              status_of(status, bucket),
                              own ? own->const_data_ptr() : nullptr};
  for (const Segment& segment : scaled) decode_scaled(segment, bucket, messages, own, others.exact_divisor());
  launch(bucket, others);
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

OptionalTensor on_host(const OptionalTensor& tensor) {
  return tensor ? OptionalTensor(tensor->cpu()) : tensor;
}

void encode_staged(const Tensor& bucket, at::TensorList residuals, const Tensor& table, const Tensor& message,
                   const OptionalTensor& received, int64_t code, double threshold, double reach,
                   const OptionalTensor& loss_scale, int64_t salt, int64_t divisor, const Tensor& status) {
  HostCopies host;
  encode_kernel(received ? host.of(bucket) : bucket.cpu(), host.of(residuals), table, host.of(message),
                on_host(received), code, threshold, reach, on_host(loss_scale), salt, divisor,
                host.of_status(status));
  host.write_back();
}

void decode_staged(const Tensor& bucket, const Tensor& table, const Tensor& received,
                   const OptionalTensor& own, int64_t code, int64_t divisor, const Tensor& status) {
  HostCopies host;
  decode_kernel(host.of(bucket), table, received.cpu(), on_host(own), code, divisor, host.of_status(status));
  host.write_back();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "_exchange_encode(Tensor(a!) bucket, Tensor(b!)[] residuals, Tensor table, Tensor(c!) message, "
      "Tensor? received, int code, float threshold, float reach, Tensor? loss_scale, int salt, int divisor, "
      "Tensor(d!) status) -> ()");
  m.def(
      "_exchange_decode(Tensor(a!) bucket, Tensor table, Tensor received, Tensor? own, int code, int "
      "divisor, "
      "Tensor(b!) status) -> ()");
  register_devices<encode_kernel, encode_staged>(m, "_exchange_encode");
  register_devices<decode_kernel, decode_staged>(m, "_exchange_decode");
}

}  // namespace mxops::ops::exchange

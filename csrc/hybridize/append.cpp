// cat([cache, new], 2) without copying the cache. A result has room behind each head, which the next call
// fills. The two then share their memory by copy-on-write, so that nobody sees a write to the other.
#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/COW.h>

#include "cpu/parallel.h"
#include "ops/attention_launch.h"
#include "ops/common.h"

namespace mxops::hybridize::append {
namespace {

using AppendOp = Op<"_append", Tensor(const OptionalTensor&, const Tensor&)>;
constexpr c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);

// It marks the storages whose gaps are ours to fill.
struct WithRoom final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override { return c10::GetCPUAllocator()->allocate(bytes); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};
WithRoom* const with_room = new WithRoom;  // never destroyed, since tensors may outlive this library

void check(const OptionalTensor& cache, const Tensor& rows) {
  const char* op = AppendOp::kName;
  check_float(op, "rows", rows);
  MXOPS_CHECK(rows.dim() == 4, op, "expected rows with four axes, got ", rows.sizes());
  if (!cache) return;
  check_same_dtype(op, "cache and rows", *cache, rows);
  MXOPS_CHECK(cache->dim() == 4 && cache->sizes().slice(0, 2) == rows.sizes().slice(0, 2) &&
                  cache->size(3) == rows.size(3),
              op, "expected a cache that differs from ", rows.sizes(), " only in its length, got ",
              cache->sizes());
}

// In rows of a head. 0 if another tensor could see them.
int64_t capacity_of(const Tensor& cache) {
  const c10::Storage& storage = cache.storage();
  if (storage.allocator() != with_room || storage.use_count() > 1 || cache.storage_offset()) return 0;
  const int64_t features = cache.size(3), head = cache.stride(1);
  const bool is_as_made = cache.strides().equals({cache.size(1) * head, head, features, 1}) &&
                          size_t(cache.size(0) * cache.stride(0) * cache.element_size()) == storage.nbytes();
  return is_as_made ? head / features : 0;
}

// To the rows of `to` from `first` on. `cleared` more are set to zero.
void copy_rows(const Tensor& from, char* to, int64_t capacity, int64_t first, int64_t cleared) {
  const Tensor source = ops::attention::with_contiguous_features(from);
  const int64_t size = source.element_size(), row = source.size(3) * size, heads = source.size(1),
                rows = source.size(2);
  const char* data = static_cast<const char*>(source.const_data_ptr());
  const auto strides = source.strides();
  cpu::parallel_for(source.size(0) * heads, cpu::grain_for(1 << 16, rows * row + 1),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) {
                        const char* head = data + (i / heads * strides[0] + i % heads * strides[1]) * size;
                        char* place = to + (i * capacity + first) * row;
                        for (int64_t r = 0; r < rows; ++r)
                          std::memcpy(place + r * row, head + r * strides[2] * size, row);
                        std::memset(place + rows * row, 0, cleared * row);
                      }
                    });
}

Tensor kernel(const OptionalTensor& cache, const Tensor& rows) {
  check(cache, rows);
  if (!rows.numel()) return AppendOp::formula(cache, rows);
  const SerialAfterFork serial;
  const int64_t old = cache ? cache->size(2) : 0, length = old + rows.size(2), heads = rows.size(1),
                features = rows.size(3);
  c10::Storage storage;
  int64_t capacity = cache ? capacity_of(*cache) : 0;
  // A row is always left over, so that every result has the same kind of layout.
  if (capacity > length) {
    const std::lock_guard lock(fork_safe_mutex<WithRoom>());
    // This copies the memory if an earlier result still shares it.
    copy_rows(rows, static_cast<char*>(cache->storage().mutable_data()), capacity, old, 0);
    storage = c10::impl::cow::lazy_clone_storage(*cache->storage().unsafeGetStorageImpl());
  }
  if (!storage) {
    capacity = length + length / 8 + 32;
    storage =
        c10::Storage({}, rows.size(0) * heads * capacity * features * rows.element_size(), with_room, true);
    char* data = static_cast<char*>(storage.mutable_data());
    if (old) copy_rows(*cache, data, capacity, 0, 0);
    copy_rows(rows, data, capacity, old, capacity - length);  // a saved cache must not hold stray memory
  }
  const Tensor result = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), kCpu, rows.dtype());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(
      at::IntArrayRef{rows.size(0), heads, length, features},
      at::IntArrayRef{heads * capacity * features, capacity * features, features, 1});
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_append(Tensor? cache, Tensor rows) -> Tensor");
  register_inner<AppendOp, kernel, check>(m);
}

}  // namespace mxops::hybridize::append

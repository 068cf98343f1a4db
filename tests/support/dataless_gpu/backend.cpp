// What torch's CPU build lacks of a CUDA backend before any kernel runs: a device, an allocator, and views.
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/SDPBackend.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/FakeGuardImpl.h>
#include <torch/library.h>

#include <memory>
#include <mutex>

extern "C" {
int64_t dataless_capacity = INT64_MAX, dataless_live = 0, dataless_peak = 0;
int64_t dataless_start = 0;  // raised for each new "process", to which earlier ones' memory does not count
}

namespace {

const c10::Device GPU(c10::kCUDA, 0);
const c10::DispatchKeySet KEYS(c10::DispatchKey::CUDA);
constexpr int64_t BLOCK = 512;  // torch's caching allocator rounds up to this

// Counts bytes. No address is used twice, and all lie where a read or a write would crash.
struct Counting final : c10::Allocator {
  static inline std::mutex lock;
  uint64_t next_address = 1ull << 60;

  struct Block {
    int64_t size, start;
  };

  static void release(void* context) {
    std::lock_guard guard(lock);
    std::unique_ptr<Block> block(static_cast<Block*>(context));
    if (block->start == dataless_start) dataless_live -= block->size;
  }

  c10::DataPtr allocate(size_t bytes) override {
    std::lock_guard guard(lock);
    int64_t size = (bytes + BLOCK - 1) / BLOCK * BLOCK;
    TORCH_CHECK_WITH(OutOfMemoryError, size <= dataless_capacity - dataless_live,
                     "CUDA out of memory. Tried to allocate ", size, " bytes, with ", dataless_live, " in use.");
    dataless_live += size;
    dataless_peak = std::max(dataless_peak, dataless_live);
    void* address = reinterpret_cast<void*>(size ? next_address : 0);
    next_address += size;
    return {address, new Block{size, dataless_start}, release, GPU};
  }

  void copy_data(void*, const void*, size_t) const override {}
} allocator;

template <class T> using Maybe = std::optional<T>;

at::Tensor empty(at::IntArrayRef size, Maybe<at::ScalarType> dtype, Maybe<at::Layout>, Maybe<at::Device>, Maybe<bool>,
                 Maybe<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &allocator, KEYS, c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, Maybe<at::ScalarType> dtype, Maybe<at::Layout>,
                         Maybe<at::Device>, Maybe<bool>) {
  return at::detail::empty_strided_generic(size, stride, &allocator, KEYS, c10::dtype_or_default(dtype));
}

// Flash attention takes 16 bits and no mask. The memory-efficient kernel takes no grouped heads.
int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor&, const Maybe<at::Tensor>& mask,
                         double, bool is_causal, Maybe<double>, bool) {
  bool suits_flash = query.element_size() == 2 && !(mask && mask->defined()) && query.size(-1) <= 256 &&
                     (!is_causal || query.size(-2) == key.size(-2));
  auto backend = at::SDPBackend::math;
  if (suits_flash && at::globalContext().userEnabledFlashSDP()) {
    backend = at::SDPBackend::flash_attention;
  } else if (query.size(-3) == key.size(-3) && at::globalContext().userEnabledMemEfficientSDP()) {
    backend = at::SDPBackend::efficient_attention;
  }
  return static_cast<int64_t>(backend);
}

at::native::RegisterCUDADispatch attention_chooser(at::native::_fused_sdp_choice_stub, choose_attention);

}  // namespace

// `fully_shard` frees and regrows the storage of gathered weights.
extern "C" bool dataless_resize(c10::StorageImpl* storage, size_t bytes) {
  try {
    if (bytes != storage->nbytes()) storage->set_data_ptr_noswap(allocator.allocate(bytes));
  } catch (const c10::OutOfMemoryError&) {
    return false;
  }
  storage->set_nbytes(bytes);
  return true;
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
}

namespace at {
struct CUDAHooks : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  Allocator* getPinnedMemoryAllocator() const override { return c10::GetAllocator(c10::kCPU); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at

C10_REGISTER_GUARD_IMPL(CUDA, c10::impl::FakeGuardImpl<c10::DeviceType::CUDA>)

// CUTLASS's pointer-array products for sm_90a. Reading its headers takes nvcc as long as five
// kernels do, so they share one file.

#include <cutlass/cutlass.h>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

// It needs the headers above.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include "runtime/devices/cuda/cutlass/hopper_kernels.h"

namespace partita::runtime {
namespace {

template <class T, Transposed kTransposed, class Out, class B = T>
struct HopperKernel {
  template <bool kIsTransposed>
  using Layout =
      std::conditional_t<kIsTransposed, cutlass::layout::ColumnMajor, cutlass::layout::RowMajor>*;
  static constexpr int kLanes = 16 / sizeof(T), kOutLanes = 16 / sizeof(Out);

  // FP8's sums are moved to f32 as they grow, which takes a second set of registers.
  using Tile = std::conditional_t<sizeof(T) == 1, cute::Shape<cute::_128, cute::_128, cute::_128>,
                                  cute::Shape<cute::_128, cute::_256, cute::_64>>;
  using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
  // As many bytes in f32 as in 16 bits, which leaves room for four stages of operands.
  using OutTile = cute::Shape<cute::_128, cute::Int<4 * kOutLanes>>;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster, OutTile, float, float,
      Out, Layout<false>, kOutLanes, Out, Layout<false>, kOutLanes,
      cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative,
      cutlass::epilogue::fusion::LinearCombination<Out, float>>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, T, Layout<kTransposed == Transposed::A>,
      kLanes, B, Layout<kTransposed == Transposed::B>, kLanes, float, Tile, Cluster,
      cutlass::gemm::collective::StageCount<sizeof(T) == 1 ? 6 : 4>,
      cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>::CollectiveOp;
  using Sizes = cute::Shape<int, int, int>;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<Sizes>,
                                                      Mainloop, Epilogue>;
  static_assert(Kernel::SharedStorageSize <=
                cutlass::gemm::collective::detail::sm90_smem_capacity_bytes);
  static_assert(sizeof(Sizes) == sizeof(ProductList::Sizes));

  // The other parts of a stride are constants, which take no room.
  template <class Stride>
  static Stride* asStrides(int64_t* pitches) {
    static_assert(sizeof(Stride) == sizeof(int64_t));
    return reinterpret_cast<Stride*>(pitches);
  }

  static const char* queue(const ListLaunch& launch) {
    using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
    using Order = typename Kernel::TileScheduler::RasterOrderOptions;
    const ProductList& list = launch.products;
    auto* outStrides = asStrides<typename Kernel::InternalStrideD>(list.pitchOut);

    typename Gemm::Arguments arguments{};
    arguments.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
    arguments.problem_shape = {list.count, reinterpret_cast<Sizes*>(list.sizes), nullptr};
    arguments.mainloop = {reinterpret_cast<const T**>(list.a),
                          asStrides<typename Kernel::InternalStrideA>(list.pitchA),
                          reinterpret_cast<const B**>(list.b),
                          asStrides<typename Kernel::InternalStrideB>(list.pitchB)};
    // With a beta of 0 the source is not read, so it may hold NaN.
    arguments.epilogue.thread.alpha = 1;
    arguments.epilogue.thread.beta = launch.accumulates ? 1 : 0;
    arguments.epilogue.ptr_D = reinterpret_cast<Out**>(list.out);
    arguments.epilogue.ptr_C = const_cast<const Out**>(arguments.epilogue.ptr_D);
    arguments.epilogue.dC = arguments.epilogue.dD = outStrides;
    arguments.hw_info.sm_count = cutlass::KernelHardwareInfo::query_device_multiprocessor_count();
    arguments.scheduler.raster_order = launch.walksAlongN ? Order::AlongN : Order::AlongM;
    if (Gemm::get_workspace_size(arguments) > kListKernelWorkspaceBytes) {
      return "its workspace is too small";
    }
    // CUTLASS reports the thread's last error, which may be an older one that was handled.
    static_cast<void>(cudaGetLastError());
    const cutlass::Status status =
        Gemm().run(arguments, launch.workspace, static_cast<cudaStream_t>(launch.stream));
    return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
  }
};

}  // namespace

// Only the weights' gradient, which is summed over microbatches, is commonly wide.
ListKernel hopperKernel(Transposed transposed, bool isWide) {
  using T = cutlass::bfloat16_t;
  if (transposed == Transposed::A) {
    return isWide ? HopperKernel<T, Transposed::A, float>::queue
                  : HopperKernel<T, Transposed::A, T>::queue;
  }
  if (isWide) return nullptr;
  return transposed == Transposed::B ? HopperKernel<T, Transposed::B, T>::queue
                                     : HopperKernel<T, Transposed::Neither, T>::queue;
}

ListKernel hopperFp8Kernel(bool takesE5M2) {
  using cutlass::bfloat16_t, cutlass::float_e4m3_t, cutlass::float_e5m2_t;
  return takesE5M2 ? HopperKernel<float_e5m2_t, Transposed::B, bfloat16_t, float_e4m3_t>::queue
                   : HopperKernel<float_e4m3_t, Transposed::B, bfloat16_t>::queue;
}

}  // namespace partita::runtime

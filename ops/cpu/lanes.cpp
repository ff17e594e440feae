#include "ops/cpu/lanes.h"

#include <algorithm>
#include <limits>

#include "ops/cpu/byte_kernels.h"
#include "ops/cpu/simd.h"
#include "runtime/tensor/convert.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap::cpu {
namespace {

using Args = std::array<const void*, 3>;

template <class T>
void load(const void* memory, const Tile& tile, void* lanes) {
  const auto [rows, columns, row_stride, stride] = tile;
  for (int64_t row = 0; row < rows; ++row) {
    const T* from = static_cast<const T*>(memory) + row * row_stride;
    auto* to = static_cast<Widened<T>*>(lanes) + row * columns;
    if (stride == 1) {
      std::copy_n(from, columns, to);
    } else if (stride == 0) {
      std::fill_n(to, columns, static_cast<Widened<T>>(*from));
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i] = from[i * stride];
    }
  }
}

template <class T>
void store(const void* lanes, const Tile& tile, void* memory) {
  const auto [rows, columns, row_stride, stride] = tile;
  for (int64_t row = 0; row < rows; ++row) {
    const auto* from = static_cast<const Widened<T>*>(lanes) + row * columns;
    T* to = static_cast<T*>(memory) + row * row_stride;
    if (stride == 1) {
      for (int64_t i = 0; i < columns; ++i) to[i] = static_cast<T>(from[i]);
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i * stride] = static_cast<T>(from[i]);
    }
  }
}

template <class T, int Arity, bool Divides, class F>
bool apply(const Args& args, void* result, int64_t count) {
  const T* a = static_cast<const T*>(args[0]);
  const T* b = static_cast<const T*>(args[1]);
  if constexpr (Arity == 1) {
    std::transform(a, a + count, static_cast<decltype(F()(*a))*>(result), F());
  } else {
    std::transform(a, a + count, b, static_cast<decltype(F()(*a, *b))*>(result), F());
  }
  if constexpr (Divides) return std::find(b, b + count, T(0)) == b + count;
  return true;
}

template <class T>
bool select(const Args& args, void* result, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(args[0]);
  const T* a = static_cast<const T*>(args[1]);
  const T* b = static_cast<const T*>(args[2]);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(result)[i] = scalar::where(condition[i] != 0, a[i], b[i]);
  }
  return true;
}

template <class To>
struct Convert {
  template <class From>
  Widened<To> operator()(From value) const {
    return converted<To>(value);
  }
};

#define NETLAP_FUNCTOR(Name, function, arity, domain)                         \
  struct Name##Functor {                                                      \
    auto operator()(auto... args) const { return scalar::function(args...); } \
  };
NETLAP_SCALAR_FUNCTIONS(NETLAP_FUNCTOR)
NETLAP_FUNCTOR(Uniform, uniform, 2, Integer)
#undef NETLAP_FUNCTOR

template <class T>
ApplyLanes applier_for(Fn fn, DType result) {
  constexpr DType kType = dtype_of<T>();
  switch (fn) {
#define NETLAP_CASE(Name, function, arity, domain)                              \
  case Fn::Name:                                                                \
    if constexpr (accepts(Domain::domain, kType)) {                             \
      return apply<T, arity, divides_integers(Fn::Name, kType), Name##Functor>; \
    }                                                                           \
    return nullptr;
    NETLAP_SCALAR_FUNCTIONS(NETLAP_CASE)
#undef NETLAP_CASE
    case Fn::Where: return select<T>;
    case Fn::Uniform: return apply<int64_t, 2, false, UniformFunctor>;
    case Fn::Saturate: return nullptr;  // see byte_kernels.h
    case Fn::Cast: break;
  }
  return dispatch(result,
                  []<class To>(To) -> ApplyLanes { return apply<T, 1, false, Convert<To>>; });
}

/// Floats are totalled in double, so that a long sum is as good as a short one.
template <class T, class F, Fn Combine>
struct Folding {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

  static void begin(void* totals, int64_t count) {
    using Limits = std::numeric_limits<Total>;
    Total identity = Combine == Fn::Mul ? 1 : 0;
    if (Combine == Fn::Min) identity = Limits::has_infinity ? Limits::infinity() : Limits::max();
    if (Combine == Fn::Max) identity = Limits::has_infinity ? -Limits::infinity() : Limits::min();
    std::fill_n(static_cast<Total*>(totals), count, identity);
  }

  static Total fold_run(const T* run, int64_t count, Total total) {
    std::array<Total, 8> parts{};
    begin(parts.data(), 8);
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      for (int part = 0; part < 8; ++part) parts[part] = F()(parts[part], Total(run[i + part]));
    }
    for (; i < count; ++i) total = F()(total, Total(run[i]));
    for (const Total part : parts) total = F()(total, part);
    return total;
  }

  static void fold(const void* lanes, const Tile& tile, bool rows, void* totals) {
    auto* total = static_cast<Total*>(totals);
    const int64_t columns = tile.columns;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const T* run = static_cast<const T*>(lanes) + row * columns;
      if (rows) {
        total[row] = fold_run(run, columns, total[row]);
      } else {
        for (int64_t i = 0; i < columns; ++i) total[i] = F()(total[i], Total(run[i]));
      }
    }
  }

  static void end(const void* totals, void* lanes, int64_t count) {
    std::copy_n(static_cast<const Total*>(totals), count, static_cast<T*>(lanes));
  }

  static constexpr Folder kFolder = {begin, fold, end};
};

const InstructionSet& widest() { return *instruction_sets().front(); }

}  // namespace

LoadLanes loader(DType dtype) {
  if (dtype == DType::F32) return widest().load;
  return dispatch(dtype, []<class T>(T) -> LoadLanes { return load<T>; });
}

StoreLanes storer(DType dtype) {
  if (dtype == DType::F32) return widest().store;
  return dispatch(dtype, []<class T>(T) -> StoreLanes { return store<T>; });
}

ApplyLanes applier(Fn fn, DType operand, DType result) {
  if (const ApplyLanes convert = byte_kernels().front()->converter(fn, operand, result)) {
    return convert;
  }
  if (widened(operand) == DType::F32) {
    if (const ApplyLanes vectorised = widest().applier(fn)) return vectorised;
  }
  return dispatch(operand, [&]<class T>(T) { return applier_for<Widened<T>>(fn, result); });
}

Folder folder(Fn combine, DType dtype) {
  if (combine == Fn::Add && widened(dtype) == DType::F32) {
    using Sum = Folding<float, AddFunctor, Fn::Add>;
    return {Sum::begin, widest().sum, Sum::end};
  }
  if (combine == Fn::Max && widened(dtype) == DType::F32) {
    using Maximum = Folding<float, MaxFunctor, Fn::Max>;
    return {Maximum::begin, widest().maximum, Maximum::end};
  }
  if (combine == Fn::Min && widened(dtype) == DType::F32) {
    using Minimum = Folding<float, MinFunctor, Fn::Min>;
    return {Minimum::begin, widest().minimum, Minimum::end};
  }
  return dispatch(dtype, [&]<class Stored>(Stored) {
    using T = Widened<Stored>;
    if (combine == Fn::Min) return Folding<T, MinFunctor, Fn::Min>::kFolder;
    if (combine == Fn::Max) return Folding<T, MaxFunctor, Fn::Max>::kFolder;
    if (combine == Fn::Mul) return Folding<T, MulFunctor, Fn::Mul>::kFolder;
    return Folding<T, AddFunctor, Fn::Add>::kFolder;
  });
}

}  // namespace netlap::cpu

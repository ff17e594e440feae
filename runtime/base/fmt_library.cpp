// Distributions ship {fmt} only as a shared library, and its header-only mode slows every file
// down. Compiling its out-of-line part here keeps the program one self-contained binary.
#include <fmt/format-inl.h>

template char fmt::detail::decimal_point_impl<char>(fmt::detail::locale_ref);
template fmt::detail::thousands_sep_result<char> fmt::detail::thousands_sep_impl<char>(
    fmt::detail::locale_ref);

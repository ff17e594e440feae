# Writes OUTPUT, a C++ file that defines engine_sources_digest() from the content of SOURCES.
set(digests "")
foreach(source ${SOURCES})
  file(SHA1 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA1 digest "${digests}")
file(WRITE ${OUTPUT} "#include <string_view>
namespace netlap {
std::string_view engine_sources_digest() { return \"${digest}\"; }
}
")

# cmake -DFOLDER=... -DOUTPUT=... -P embed_kernels.cmake writes the definition of cam::cuda::embedded_files().
file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
list(SORT names)
set(rows "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  string(APPEND rows "      {\"${name}\", R\"cam_file(${text})cam_file\"sv},\n")
endforeach()
file(WRITE ${OUTPUT} "#include <vector>

#include \"cuda/embedded.h\"

std::span<const cam::cuda::EmbeddedFile> cam::cuda::embedded_files() {
  using namespace std::string_view_literals;
  static const std::vector<EmbeddedFile> files = {
${rows}  };
  return files;
}
")

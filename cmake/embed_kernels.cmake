# Run with -P. Writes OUTPUT, a source that holds the text of each .cuh file in FOLDER.
file(GLOB headers ${FOLDER}/*.cuh)
set(entries "")
foreach(header IN LISTS headers)
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(APPEND entries "      {\"${name}\", R\"cuh(${text})cuh\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"kernels/embedded.h\"

std::span<const ferrule::driver::Header> ferrule::kernels::headers() {
  static constexpr driver::Header kHeaders[] = {
${entries}  };
  return kHeaders;
}
")

# cmake -DROOT=... -DFOLDERS=a,b -DVERSION=... -DOUTPUT=... -P source_digest.cmake writes the definition of
# cam::cuda::source_identity(). It depends on the contents of the files alone, so equal sources give equal plans.
string(REPLACE "," ";" folders ${FOLDERS})
set(hashes "")
foreach(folder ${folders})
  file(GLOB_RECURSE paths ${ROOT}/${folder}/*.cpp ${ROOT}/${folder}/*.h ${ROOT}/${folder}/*.cuh)
  list(SORT paths)
  foreach(path ${paths})
    file(SHA256 ${path} hash)
    string(APPEND hashes ${hash})
  endforeach()
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING ${hash} 0 16 hash)
file(WRITE ${OUTPUT} "namespace cam::cuda {
const char* source_identity() { return \"${VERSION}+${hash}\"; }
}
")

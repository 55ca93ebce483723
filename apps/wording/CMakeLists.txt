# What every front end does to a message before a person reads it.
add_library(camshaft_wording STATIC wording.cpp)
target_include_directories(camshaft_wording PUBLIC ${PROJECT_SOURCE_DIR}/apps)

#include "base/error.h"

namespace cam {

void broken_invariant(const char* what) {
  fail(ErrorKind::kInternal, "internal error: expected that {}. Please report this with the model.", what);
}

}  // namespace cam

// check_model MODEL.onnx: asks, through the C interface, whether camshaft can build a model.
#include <camshaft/camshaft.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc != 2) return fputs("usage: check_model MODEL.onnx\n", stderr), 2;
  camshaft_model* model = NULL;
  camshaft_buffer* verdict = NULL;
  const int failed =
      camshaft_model_open(argv[1], &model) != CAMSHAFT_OK || camshaft_model_check(model, NULL, &verdict) != CAMSHAFT_OK;
  fprintf(failed ? stderr : stdout, "%s\n", failed ? camshaft_last_error() : camshaft_buffer_data(verdict));
  camshaft_buffer_destroy(verdict);
  camshaft_model_destroy(model);
  return failed;
}

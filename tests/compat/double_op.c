// A custom operator in C for the CPU, "Double", in a library that registers it as it loads.
#include <camshaft/custom_op.h>

static const char* define(void* user, camshaft_node* node) {
  camshaft_dtype dtype = CAMSHAFT_BOOL;
  int32_t rank = 0;
  camshaft_size sizes[CAMSHAFT_MAX_RANK];
  (void)user;
  if (camshaft_node_input(node, 0, &dtype, &rank, sizes) != CAMSHAFT_OK) return camshaft_last_error();
  if (dtype != CAMSHAFT_FLOAT32) return "it takes float32";
  return camshaft_node_add_output(node, dtype, rank, sizes) == CAMSHAFT_OK ? NULL : camshaft_last_error();
}

static const char* create(void* user, const void* state, size_t size, int32_t on_gpu, void** instance) {
  (void)state, (void)size;
  *instance = user;
  return on_gpu ? "it runs only on the CPU" : NULL;
}

static const char* run(void* instance, const camshaft_operands* operands, void* workspace, camshaft_stream stream) {
  (void)instance, (void)workspace, (void)stream;
  int64_t count = 1;
  for (int axis = 0; axis < operands->inputs->shape.rank; ++axis) count *= operands->inputs->shape.sizes[axis];
  for (int64_t i = 0; i < count; ++i) ((float*)operands->outputs->data)[i] = 2 * ((float*)operands->inputs->data)[i];
  return NULL;
}

__attribute__((constructor)) static void register_on_load(void) {
  const camshaft_custom_op op = {
      .struct_size = sizeof op, .name = "Double", .define = define, .create = create, .run = run};
  camshaft_register_custom_op(&op);
  camshaft_custom_op in_domain = op;
  in_domain.name = "Twice";
  in_domain.domain = "com.example";
  camshaft_register_custom_op(&in_domain);
}

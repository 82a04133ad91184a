#include "runtime/launch/tensor_maps.h"

#include <inttypes.h>

/* Values of the Driver API's enums. */
enum { MAP_UINT8 = 0, MAP_UINT16 = 1, MAP_SWIZZLE_128B = 3 };
enum { MAP_L2_PROMOTION_64B = 1, MAP_L2_PROMOTION_128B, MAP_L2_PROMOTION_256B };

static int element_bytes(const fm_tensor *tensor) {
  return (int)fm_dtype_size((fm_dtype)tensor->dtype);
}

/* The stride of a lone element may be anything, but TMA checks it all the same. */
static int64_t byte_stride(const fm_tensor *tensor, int dimension) {
  return tensor->sizes[dimension] == 1 ? 0 : element_bytes(tensor) * tensor->strides[dimension];
}

/* A ragged map's one dimension for both row and batch: see fm_tensor_map. */
typedef struct map_places {
  int64_t stride, row_step, batch_step;
  double count;
} map_places;

static map_places places_of(const fm_tensor *tensor) {
  int64_t row = byte_stride(tensor, 2), batch = byte_stride(tensor, 0);
  int64_t stride = row || batch ? fm_common_divisor(row, batch) : FM_VECTOR_BYTES;
  map_places places = {stride, row / stride, batch / stride, 1};
  places.count += (double)tensor->sizes[2] * (double)places.row_step +
                  (double)(tensor->sizes[0] - 1) * (double)places.batch_step;
  return places;
}

bool fm_is_mappable(const fm_tensor *tensor) {
  const int64_t largest_stride = (int64_t)1 << 39;
  if (!tensor->sizes[0] || !tensor->sizes[1] || !tensor->sizes[2]) return true;
  bool fits = fm_has_vectors(tensor);
  for (int i = 0; i < 3; ++i) {
    int64_t stride = tensor->strides[i];
    fits &= tensor->sizes[i] == 1 || (stride >= 0 && stride < largest_stride);
  }
  return fits && places_of(tensor).count <= INT32_MAX;
}

static fm_status check_vectors(const char *name, const fm_tensor *tensor, fm_fault *fault) {
  if (fm_is_mappable(tensor)) return FM_OK;
  return FM_FAIL(
      fault, FM_ERROR_UNSUPPORTED,
      "the Hopper template needs %s aligned to 16 bytes, with a last stride of 1 and the "
      "others non-negative multiples of %d, and with all its rows within 2^31 steps of one size; "
      "it is at %p with strides [%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "]",
      name, FM_VECTOR_BYTES / element_bytes(tensor), tensor->data, tensor->strides[0],
      tensor->strides[1], tensor->strides[2], tensor->strides[3]);
}

fm_status fm_check_mappable(const fm_call *call, fm_fault *fault) {
  FM_TRY(check_vectors("q", &call->q, fault));
  FM_TRY(check_vectors("k", &call->k, fault));
  FM_TRY(check_vectors("v", &call->v, fault));
  if (!call->gradients) return check_vectors("out", &call->out, fault);
  FM_TRY(check_vectors("dk", &call->gradients->dk, fault));
  return check_vectors("dv", &call->gradients->dv, fault);
}

typedef struct map_shape {
  unsigned rank;
  uint64_t sizes[5], strides[5];
  uint32_t box[5];
} map_shape;

static void add_dimension(map_shape *map, int64_t size, int64_t stride, int box) {
  map->sizes[map->rank] = (uint64_t)size;
  map->strides[map->rank] = (uint64_t)(size == 1 ? FM_VECTOR_BYTES : stride);
  map->box[map->rank++] = (uint32_t)box;
}

static fm_status encode_promoted(const fm_driver *driver, const fm_launch_config *config,
                                 const fm_tensor *tensor, int rows, int heads, int promotion,
                                 fm_tensor_map *map, fm_fault *fault) {
  map_shape shape = {0};
  int64_t row_stride = byte_stride(tensor, 2);
  add_dimension(&shape, tensor->sizes[3], element_bytes(tensor),
                FM_TMA_BYTES / element_bytes(tensor));
  if (config->spec.features & FM_FEATURE_RAGGED) {
    const int64_t wrap = (int64_t)(UINT64_MAX / FM_MAP_WINDOW) + 1;
    map_places places = places_of(tensor);
    map->row_step = (unsigned)places.row_step;
    map->batch_step = (unsigned)places.batch_step;
    map->place_bytes = places.stride <= UINT32_MAX ? (unsigned)places.stride : 0;
    add_dimension(&shape, FM_MAP_WINDOW, row_stride, rows);
    add_dimension(&shape, (int64_t)places.count, places.stride, 1);
    add_dimension(&shape, tensor->sizes[1], byte_stride(tensor, 1), heads);
    add_dimension(&shape, FM_MAP_WINDOW + 1, wrap - row_stride % wrap, 1);
  } else {
    add_dimension(&shape, tensor->sizes[2], row_stride, rows);
    add_dimension(&shape, tensor->sizes[1], byte_stride(tensor, 1), heads);
    add_dimension(&shape, tensor->sizes[0], byte_stride(tensor, 0), 1);
  }
  static const uint32_t steps[] = {1, 1, 1, 1, 1};
  return FM_CU(driver, fault, cuTensorMapEncodeTiled, map,
               element_bytes(tensor) == 1 ? MAP_UINT8 : MAP_UINT16, shape.rank, tensor->data,
               shape.sizes, shape.strides + 1, shape.box, steps, 0, MAP_SWIZZLE_128B, promotion, 0);
}

fm_status fm_encode_map(const fm_driver *driver, const fm_launch_config *config,
                        const fm_tensor *tensor, int rows, int heads, fm_tensor_map *map,
                        fm_fault *fault) {
  return encode_promoted(driver, config, tensor, rows, heads, MAP_L2_PROMOTION_128B, map, fault);
}

fm_status fm_encode_cache_map(const fm_driver *driver, const fm_launch_config *config,
                              const fm_tensor *tensor, int rows, fm_tensor_map *map,
                              fm_fault *fault) {
  int64_t row = element_bytes(tensor) * tensor->sizes[3];
  int promotion = row % 256 == 0   ? MAP_L2_PROMOTION_256B
                  : row % 128 == 0 ? MAP_L2_PROMOTION_128B
                                   : MAP_L2_PROMOTION_64B;
  return encode_promoted(driver, config, tensor, rows, 1, promotion, map, fault);
}
